"""Confidence intervals: one `IntervalMethod` a file, the specification tests and the coverage study."""
