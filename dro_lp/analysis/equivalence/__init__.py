"""Proofs that two LPs or MILPs are equivalent, and counterexamples where they are not.

With shared variables x and auxiliary variables y, a minimisation is its projected epigraph

    E = {(x, t) : some y makes (x, y) feasible with an objective of at most t}.

Two models are equivalent if each epigraph contains the other.
"""
