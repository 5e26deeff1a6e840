"""Primal and dual bounds on a worst case, from the user's own expression and ambiguity set.

Nothing here imports the tracing, a reformulation or a closed form. Their results enter only as witnesses, and
every bound is valid for any witness.
"""
