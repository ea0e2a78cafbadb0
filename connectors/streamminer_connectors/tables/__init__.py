"""Conversion of raw rows and a field mapping to a `Batch`."""
