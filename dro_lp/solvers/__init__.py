"""The only code that calls a solver: standard form, backends, numerics and the cutting-plane loop."""
