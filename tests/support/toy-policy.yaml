# A fixed policy for the toy gateways, which have no purifier.
#
version: 1
routes:
  direct: {}
  denoise:
    filters:
      - baf: {radius: 1, window: 5ms}
  mask:
    filters:
      - mf: {threshold: 25}
  both:
    filters:
      - mf: {threshold: 25}
      - baf: {radius: 1, window: 5ms}
rules:
  - when: {attacked: false}
    route: direct
  - when: {kind: noise}
    route: denoise
  - when: {kind: hot_pixels}
    route: mask
  - route: both
