"""The LPs of off-policy evaluation."""
