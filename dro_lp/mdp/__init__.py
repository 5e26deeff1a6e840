"""Logs, policies, known models and their simulation."""
