# A fast estimate: fewer attacks on fewer samples, and shorter training.
version: 1
attacks:
  - noise: {magnitude: 0.5}
  - sparse_gradient: {budget: 0.1, steps: 10}
  - frame
  - corner
  - dash
  - mf_aware_dash
  - blend: {budget: 0.15, steps: 10}
  - gateway_aware: {budget: 0.05, restarts: 1, queries: 0}
evader:
  gateway_aware: {budget: 0.05, steps: 7, restarts: 1, queries: 0}
filters: [baf, mf, purify]
effort: 0.3
samples: {most: 1000, training: 25, tuning: 40, evaluation: 32}
