# Every attack, at low to high strengths, and an adaptive attack on the gateway.
# A few minutes for 5,000 small images, and about twice that for 20,000.
version: 1
attacks:
  - gaussian: {sigma: [0.02, 0.05, 0.15, 0.3]}
  - fgsm: {epsilon: [0.008, 0.02, 0.04, 0.08, 0.16, 0.3]}
  - pgd: {epsilon: [0.008, 0.02, 0.04, 0.1]}
  - carlini_wagner: {steps: 25, searches: 2}
  - image_blind_spot: {epsilon: 0.1}
  - image_gateway_aware: {epsilon: 0.04}
evader:
  image_gateway_aware: {epsilon: 0.04, steps: 7, queries: 0}
filters: [median]
clean_cost: 0.004
suspect_band: true
samples: {most: 20000, training: 200, tuning: 300, evaluation: 200}
