# Apply a median filter to every image. Needs no calibration.
version: 1
routes:
  smooth:
    filters:
      - median: {size: 3}
rules:
  - route: smooth
