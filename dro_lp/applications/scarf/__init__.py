"""Scarf's newsvendor."""
