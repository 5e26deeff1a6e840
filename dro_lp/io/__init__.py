"""Files, frames and arrays to a `Log` and to lookup tables, and tables back to files."""

import lazy_loader

# Polars is imported only when a table is read.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
