"""Ambiguity sets, and the worst-case expectation of a given loss over one."""
