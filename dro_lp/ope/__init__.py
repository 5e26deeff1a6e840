"""Off-policy evaluation and policy optimisation."""
