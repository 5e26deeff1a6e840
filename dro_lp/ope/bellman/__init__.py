"""The robust Bellman operator, its fixed point and policy improvement, without a solver."""
