# Every input goes to the certified classifier, so each verdict has the largest radius that the bundle can prove.
# Needs a calibration that trained one.
version: 1
routes:
  certified:
    classifier: certified
rules:
  - route: certified
