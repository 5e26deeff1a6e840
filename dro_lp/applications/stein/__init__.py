"""The graph Stein discrepancy."""
