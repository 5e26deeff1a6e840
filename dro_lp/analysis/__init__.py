"""Tools for any Pyomo model: describe, export, read, dual, sensitivity and equivalence."""
