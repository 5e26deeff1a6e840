"""Distributionally robust linear programs in Pyomo, with certified answers."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, so `dro-lp --help` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
