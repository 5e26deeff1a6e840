"""Moment sets."""
