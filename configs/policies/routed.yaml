# Clean recordings are not filtered, and attacked ones get the filter for their kind. Needs a calibration.
# With `fitted: true`, the settings that the calibration fitted replace the ones given here.
version: 1
routes:
  direct: {}
  denoise:
    filters:
      - baf: {radius: 1, window: 5ms}
    fitted: true
  mask:
    filters:
      - mf: {threshold: 25}
    fitted: true
  both:
    filters:
      - mf: {threshold: 25}
      - baf: {radius: 1, window: 5ms}
    fitted: true
  purify:
    filters: [purify]
    fitted: true
rules:
  - when: {attacked: false}
    route: direct
  - when: {kind: noise}
    route: denoise
  - when: {kind: hot_pixels}
    route: mask
  - route: purify
