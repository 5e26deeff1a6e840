"""Checks that take too long for CI. docs/testing.md has the commands and the results."""
