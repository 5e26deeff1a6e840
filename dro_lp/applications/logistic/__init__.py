"""Wasserstein logistic regression."""
