"""Radius sweeps and cross-validation."""
