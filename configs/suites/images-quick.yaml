# A fast estimate: fewer attacks on fewer images, and shorter training.
version: 1
attacks:
  - gaussian: {sigma: 0.15}
  - fgsm: {epsilon: [0.04, 0.1, 0.2]}
  - pgd: {epsilon: 0.1, steps: 7}
  - image_blind_spot: {epsilon: 0.1, steps: 7}
  - image_gateway_aware: {epsilon: 0.04, steps: 7, queries: 0}
evader:
  image_gateway_aware: {epsilon: 0.04, steps: 5, queries: 0}
filters: [median]
clean_cost: 0.004
suspect_band: true
effort: 0.3
samples: {most: 2000, training: 100, tuning: 100, evaluation: 100}
