# Remove hot pixels from every recording. Needs no calibration.
# Set the threshold above the highest per-pixel event count of your clean recordings.
version: 1
routes:
  mask:
    filters:
      - mf: {threshold: 25}
rules:
  - route: mask
