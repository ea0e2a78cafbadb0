"""Scan JSON, Avro and Protobuf messages into a tape of tokens, with no Python object per value."""
