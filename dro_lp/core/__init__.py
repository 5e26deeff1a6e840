"""Errors, validation, labels, reports, deadlines, progress and atomic writes."""
