"""Worst cases inside the user's own Pyomo model."""
