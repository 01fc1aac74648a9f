# More strengths, longer training and more attack iterations. About ten times the default's run time.
version: 1
attacks:
  - noise: {magnitude: [0.1, 0.25, 0.5, 1]}
  - noise: {magnitude: [0.25, 1], persistent: true}
  - sparse_gradient: {budget: [0.05, 0.1, 0.25]}
  - frame
  - corner: {queries: 1000}
  - dash: {queries: 1000}
  - mf_aware_dash: {dwell: [0.25, 0.5, 1, 2]}
  - greedy: {budget: 0.25, flips: [insert, both]}
  - blend: {budget: [0.05, 0.1, 0.15]}
  - retiming: {budget: 0.25, reach: [1, 3]}
  - blind_spot: {budget: 0.1}
  - query_search: {budget: 0.05, queries: 500}
  - gateway_aware: {budget: [0.025, 0.05, 0.1], steps: 28, restarts: 3, draws: 2, queries: 100}
evader:
  gateway_aware: {budget: 0.05}
filters: [baf, mf, purify]
effort: 4
samples: {most: 20000, training: 150, tuning: 200, evaluation: 200}
