"""Training of the detectors for recordings and images. Serving never imports this package."""
