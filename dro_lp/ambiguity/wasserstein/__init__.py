"""Wasserstein balls."""
