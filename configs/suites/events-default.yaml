# Every attack once, and an adaptive attack on the gateway. A few minutes for 1,000 short recordings.
version: 1
attacks:
  - noise: {magnitude: [0.25, 1]}
  - sparse_gradient: {budget: 0.1}
  - frame
  - corner
  - dash
  - mf_aware_dash: {dwell: [0.5, 1]}
  - greedy: {budget: 0.25}
  - blend: {budget: 0.15}
  - retiming: {budget: 0.25}
  - blind_spot: {budget: 0.1}
  - gateway_aware: {budget: 0.05}
evader:
  gateway_aware: {budget: 0.05, restarts: 1, queries: 0}
filters: [baf, mf, purify]
