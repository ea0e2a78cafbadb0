"""Serialize findings and events to files, data frames, tables and terminal lines."""
