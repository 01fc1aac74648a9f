# The default of `audit`: attacks on a bare model.
version: 1
attacks:
  - gaussian: {sigma: [0.05, 0.15]}
  - fgsm: {epsilon: [0.008, 0.03, 0.1]}
  - pgd: {epsilon: [0.008, 0.03, 0.1]}
samples: {most: 1000, evaluation: 100}
