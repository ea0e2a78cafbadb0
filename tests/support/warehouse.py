"""An empty database for the SQL sink, and a reader of its tables."""

from uuid import uuid4

from sqlalchemy import NullPool, create_engine, inspect
from sqlalchemy.schema import CreateSchema


class Warehouse:
    def __init__(self, url):
        self.url = url
        engine_url = url.replace("postgresql://", "postgresql+psycopg://")
        self.engine = create_engine(engine_url, poolclass=NullPool)

    @classmethod
    def create_sqlite(cls, path):
        return cls(f"sqlite:///{path}")

    @classmethod
    def create_postgres(cls, server_url):
        """Use a new schema of the database at `server_url`."""
        schema_name = f"warehouse_{uuid4().hex[:10]}"
        separator = "&" if "?" in server_url else "?"
        warehouse = cls(f"{server_url}{separator}options=-csearch_path%3D{schema_name}")
        with warehouse.engine.begin() as connection:
            connection.execute(CreateSchema(schema_name))
        return warehouse

    def list_tables(self):
        return inspect(self.engine).get_table_names()

    def read_rows(self, table):
        """Return the rows of one of `sinks.sql.tables`, as dictionaries."""
        with self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(table.select()).mappings()]
