# The default for footage: the threats to a deployed camera. Sized so that a 640x480 sensor takes minutes.
version: 1
attacks:
  - light: {radius: 0.01, frequency: 200, drift: 0.1}
  - light: {radius: 0.08, frequency: 15}
  - noise: {magnitude: 0.03}
  - sparse_gradient: {budget: 0.1, steps: 8}
  - dash: {queries: 20}
  - mf_aware_dash: {queries: 10}
  - blend: {budget: 0.15, steps: 8}
  - gateway_aware: {budget: 0.05, steps: 7, restarts: 1, queries: 0}
  # Harmless changes, on which the policy must not reduce accuracy.
  - mains_flicker
  - event_rate: {factor: [0.7, 1.3]}
  - vibration
  - new_hot_pixels
evader:
  gateway_aware: {budget: 0.05, steps: 7, restarts: 1, queries: 0}
filters: [baf, mf, purify]
effort: 0.6
samples: {training: 40, tuning: 40, evaluation: 40}
