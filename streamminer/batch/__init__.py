"""Bounded input: binning and mining whole files in one pass."""
