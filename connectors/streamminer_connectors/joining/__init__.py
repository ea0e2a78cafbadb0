"""Decoding for a join of order headers with their lines."""
