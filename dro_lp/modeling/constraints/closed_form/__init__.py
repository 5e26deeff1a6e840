"""Worst cases at fixed decisions, from the raw rule. Nothing here imports a reformulation or the tracer."""
