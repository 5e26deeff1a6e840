"""How often the intervals contain the true value: `python -m benchmarks.coverage` writes docs/coverage.md."""
