"""KL, χ² and total-variation balls."""
