# Return no decision for attacked recordings or images. Needs a calibration.
version: 1
routes:
  direct: {}
  reject: {reject: true}
rules:
  - when: {attacked: false}
    route: direct
  - route: reject
