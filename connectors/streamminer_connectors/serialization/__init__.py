"""Bytes to Python values: JSON, Avro, the Schema Registry, logical types and envelopes."""
