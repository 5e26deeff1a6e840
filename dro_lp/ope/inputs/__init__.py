"""Validation of the user's arguments, and their compilation into a robust MDP."""
