# Every key of policy format 1.
version: 1
routes:
  direct: {}
  denoise:
    filters:
      - baf: {radius: 1, window: 5ms}
  mask:
    filters:
      - mf: {threshold: 25}
  hardened:
    filters: [purify]
    classifier: hardened
  vote:
    filters:
      - purify: {threshold: 0.3}
    classifier: {hardened: 1, model: 0.2}
  refuse:
    reject: true
rules:
  - when: {attacked: false}
    route: direct
  - when: {strength: {at_least: 0.95}}
    route: refuse
  - when: {kind: noise}
    route: denoise
  - when: {kind: hot_pixels}
    route: mask
  - when: {kind: [structured, subtle], strength: {below: 0.5}}
    route: vote
  - route: hardened
