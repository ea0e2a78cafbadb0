"""Persistence: the schema, its backends, and the checkpoint transaction. It knows no mining."""
