"""A block's worst case at fixed decisions, without a solver."""
