"""Inference of a `FieldMapping` from column names and values."""
