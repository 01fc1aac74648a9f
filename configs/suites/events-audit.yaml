# The default of `audit`: attacks on a bare model. Less than a minute for 100 short recordings.
version: 1
attacks:
  - noise: {magnitude: [0.1, 0.5]}
  - frame
  - corner: {queries: 25}
  - dash: {queries: 15}
  - sparse_gradient: {budget: [0.05, 0.2], steps: 6}
  - blend: {budget: 0.1, steps: 6}
  - retiming: {budget: 0.1, steps: 5}
samples: {most: 1000, evaluation: 100}
