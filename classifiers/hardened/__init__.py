"""The adversarially trained classifier, and its training."""
