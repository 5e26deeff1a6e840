"""The per-decision doubly robust interval, which needs logged propensities and no Markov assumption."""
