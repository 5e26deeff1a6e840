"""The reformulations of a worst case whose loss depends on the decisions."""
