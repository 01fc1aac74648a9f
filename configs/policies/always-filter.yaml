# Remove hot pixels and then isolated events from every recording. Needs no calibration.
# The mask runs first, since baf would otherwise keep the noise events next to a hot pixel.
version: 1
routes:
  filter:
    filters:
      - mf: {threshold: 25}
      - baf: {radius: 1, window: 5ms}
rules:
  - route: filter
