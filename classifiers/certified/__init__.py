"""Classifiers whose predictions come with a proof. docs/certificate.md has the proofs."""
