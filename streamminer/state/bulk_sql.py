"""Statements over many rows, passed to the driver without SQLAlchemy's work for each value.

Values must be integers, booleans or bytes, which both drivers take as they are. SQLite returns a
boolean as an integer.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, Insert, Select, literal_column
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

from streamminer.state.sql import MAX_PARAMETER_COUNT

_ROWS_PER_STATEMENT = 500


def _compile_statement(
    connection: Connection, statement: ClauseElement, names: Sequence[str] | None = None
) -> SQLCompiler:
    schema_names = connection.get_execution_options().get("schema_translate_map")
    compiled = statement.compile(
        connection,
        column_keys=names,
        schema_translate_map=schema_names,
        render_schema_translate=bool(schema_names),
    )
    assert isinstance(compiled, SQLCompiler)
    return compiled


def execute_for_rows(
    connection: Connection,
    statement: ClauseElement,
    names: Sequence[str],
    rows: Sequence[Sequence[Any]],
) -> None:
    """Execute `statement` for each of `rows`. `names` are all of its parameters."""
    if not rows:
        return
    compiled = _compile_statement(connection, statement, names)
    parameters: list[Any]
    if compiled.positiontup:
        parameters = list(map(itemgetter(*map(names.index, compiled.positiontup)), rows))
    else:
        parameters = [dict(zip(names, row, strict=True)) for row in rows]
    connection.exec_driver_sql(str(compiled), parameters)


def insert_rows(
    connection: Connection, statement: Insert, names: Sequence[str], rows: Sequence[Sequence[Any]]
) -> None:
    """Like `execute_for_rows`, for an insert of `rows` with distinct keys.

    Its parameters must all be in its VALUES clause, which must have no other parentheses.
    SQLite gets many rows per statement, since its driver releases the GIL for each execution.
    """
    compiled = _compile_statement(connection, statement, names)
    if not compiled.positiontup:
        execute_for_rows(connection, statement, names, rows)
        return
    prefix, _, rest = str(compiled).partition(" VALUES ")
    values, _, suffix = rest.partition(")")
    get_parameters = itemgetter(*map(names.index, compiled.positiontup))
    for chunk in batched(map(get_parameters, rows), _ROWS_PER_STATEMENT, strict=False):
        sql = f"{prefix} VALUES {','.join([f'{values})'] * len(chunk))}{suffix}"
        connection.exec_driver_sql(sql, tuple(chain.from_iterable(chunk)))


def select_by_values(
    connection: Connection, query: Select[Any], column: ColumnElement[Any], values: Iterable[Any]
) -> Iterator[Sequence[Any]]:
    """Yield the rows of `query`, which has no parameters, whose `column` is in `values`."""
    marker = "?" if connection.dialect.positional else "%s"
    is_match = column.op("IN")(literal_column("(VALUE_LIST)"))
    template = str(_compile_statement(connection, query.where(is_match)))
    for chunk in batched(values, MAX_PARAMETER_COUNT, strict=False):
        prefix, _, suffix = template.rpartition("VALUE_LIST")
        sql = prefix + ",".join([marker] * len(chunk)) + suffix
        yield from connection.exec_driver_sql(sql, chunk).all()
