"""Seeded jobs and trials: on threads, under a query budget, or on a Ray cluster."""
