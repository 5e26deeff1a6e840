"""How the optimum of an LP responds to its right-hand sides, costs and mutable parameters."""

from dro_lp.analysis.sensitivity.report import Sensitivity, compute_sensitivity

__all__ = ["Sensitivity", "compute_sensitivity"]
