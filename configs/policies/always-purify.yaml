# Remove the events that the calibrated purifier classifies as injected, from every recording.
version: 1
routes:
  purify:
    filters: [purify]
rules:
  - route: purify
