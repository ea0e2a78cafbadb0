"""The sink for PostgreSQL and SQLite: flat tables of findings, alerts and windows."""
