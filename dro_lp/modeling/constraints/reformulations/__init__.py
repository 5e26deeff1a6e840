"""The Pyomo variables and constraints that represent a robust constraint or a chance constraint."""
