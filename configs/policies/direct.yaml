# No defence: every input goes to the model unfiltered. With a calibration, verdicts still report attacks.
version: 1
routes:
  direct: {}
rules:
  - route: direct
