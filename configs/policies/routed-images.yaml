# Clean images are not filtered, weak attacks go to the hardened model, and strong ones are median-filtered first.
# Needs a calibration.
version: 1
routes:
  direct: {}
  hardened:
    classifier: hardened
  smooth:
    filters:
      - median: {size: 3}
    fitted: true
    classifier: hardened
rules:
  - when: {attacked: false}
    route: direct
  - when: {strength: {below: 0.6}}
    route: hardened
  - route: smooth
