"""Robust constraints, chance constraints and affine decision rules in a Pyomo model."""
