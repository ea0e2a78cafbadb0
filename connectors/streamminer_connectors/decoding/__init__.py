"""Decode messages and message files into batches. `decoder.MessageDecoder` is the entry point."""
