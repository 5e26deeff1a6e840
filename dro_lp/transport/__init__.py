"""Optimal transport: costs, plans, concave envelopes, the knapsack and the distance."""
