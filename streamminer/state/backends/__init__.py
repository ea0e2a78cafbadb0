"""The databases that can hold a state: SQLite in a directory or in memory, and PostgreSQL."""
