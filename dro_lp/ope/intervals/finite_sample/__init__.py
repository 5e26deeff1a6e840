"""The finite-sample interval. docs/finite-sample.md has its proof, whose steps the modules follow."""
