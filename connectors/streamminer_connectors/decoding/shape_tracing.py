"""Find which scalars of a message become which columns, by running the generic extraction on it.

The extraction runs twice: on a template message, and on a copy with a placeholder for each scalar.
The columns in which the placeholders arrive apply to every message with the template's shape (see
`tokens.hash_shapes`). A shape whose extraction may depend on other values has no trace.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import asdict

from streamminer.model.settings import Settings
from streamminer_connectors.decoding.cdc import PRIMARY_KEY_COLUMN
from streamminer_connectors.decoding.extraction import FlatSale, SaleExtractor
from streamminer_connectors.decoding.flattening import FlatRow, format_value, get_mapped_paths
from streamminer_connectors.decoding.record_discovery import ITEM_ROLES, may_embed_json
from streamminer_connectors.decoding.row_builder import SaleColumns
from streamminer_connectors.decoding.value_decoding import ValueDecoder
from streamminer_connectors.decoding.vendors import has_normalizer
from streamminer_connectors.scanning import tokens
from streamminer_connectors.scanning.formats import MessageFormat
from streamminer_connectors.scanning.tape import MAX_SELECTED_PATHS
from streamminer_connectors.scanning.tokens import KeyPath
from streamminer_connectors.serialization.deserializer import ParsedMessage
from streamminer_connectors.serialization.envelopes import unwrap_message
from streamminer_connectors.serialization.logical_types import apply_logical_types
from streamminer_connectors.tables.column_names import get_role

KEY_COLUMNS = (PRIMARY_KEY_COLUMN, "$key")
"""Columns that have the parts of a key as one text."""
_UNSUPPORTED_PATH = re.compile(r"^\$timestamp|(^|\.)\d+(\.|$)")
"""Paths to the record's timestamp, or to a list element by index."""


class UnsupportedShapeError(Exception):
    """The messages of a shape must be left to the generic tier."""


class Source(NamedTuple):
    """A path of scalars on the tape of the record's key or value."""

    is_key: bool
    keys: KeyPath
    members: tuple[str, ...] = ()
    """The path within the object to which the scalar is converted, such as `google.type.Money`."""


class Column(NamedTuple):
    name: str
    is_line: bool


class ColumnSource(NamedTuple):
    parts: tuple[Source, ...]
    """Only one of `KEY_COLUMNS` has several."""
    is_list: bool = False


@dataclass
class ShapeTrace:
    """How to build the rows of the messages of one or more shapes."""

    sale: FlatSale
    """The sale of a template."""
    value_decoder: ValueDecoder
    line_path: KeyPath | None
    columns: dict[Column, ColumnSource]
    signatures: dict[Source, Hashable]
    """The `get_signature` that each converted value must have, since its token does not show it."""
    present: set[Source]
    """The paths at which any of the shapes has a scalar other than null."""

    def get_columns(self) -> SaleColumns:
        return SaleColumns(
            frozenset(name for name, is_line in self.columns if not is_line),
            frozenset(name for name, is_line in self.columns if is_line),
        )

    def merge(self, other: ShapeTrace) -> bool:
        """Extend this trace to the shapes of `other`, if one set of columns serves both."""
        for first, second in (self, other), (other, self):
            for column, source in first.columns.items():
                is_absent = column not in second.columns and second.present.isdisjoint(source.parts)
                if not is_absent and second.columns.get(column) != source:
                    return False
        signatures = self.signatures | other.signatures
        if (
            (self.line_path, self.value_decoder) != (other.line_path, other.value_decoder)
            or signatures != other.signatures | self.signatures
            or len(self.present | other.present) > MAX_SELECTED_PATHS
        ):
            return False
        self.columns |= other.columns
        self.signatures = signatures
        self.present |= other.present
        return True


def are_fields_traceable(settings: Settings) -> bool:
    """Return whether each path in `settings.fields` selects the same scalars in a whole shape."""
    return not any(map(_UNSUPPORTED_PATH.search, get_mapped_paths(asdict(settings.fields))))


def get_signature(value: Any) -> Hashable:
    """Return the structure of a converted value, which is as much as a shape has of a scalar."""
    if type(value) is dict:
        return tuple((key, get_signature(child)) for key, child in value.items())
    if type(value) is str:
        return value[:1] if value[:1] in "{[" else str
    if type(value) in (int, float, Decimal):
        return Decimal
    return value if type(value) is bool else type(value).__name__


class _Leaf(NamedTuple):
    source: Source
    value: Any
    element_index: int | None
    """Its index in the outermost list that has it."""


class _Template:
    """Replaces the scalars of a record's value and key by placeholders."""

    def __init__(self) -> None:
        self.leaves: list[_Leaf] = []
        self.leaf_by_placeholder: dict[Any, _Leaf] = {}
        self.signatures: dict[Source, Hashable] = {}
        self.has_json_text = False
        self.kinds: dict[tuple[bool, int], set[int]] = defaultdict(set)
        """The kinds of the tokens at each path of the value and of the key."""

    def replace_scalars(
        self, document: Any, message_format: MessageFormat, tags: list[int], is_key: bool
    ) -> Any:
        """Return the deserialized `document` with placeholders. `tags` are those of its tokens."""
        self._format, self._token_counts = message_format, Counter[tuple[int, int]]()
        for tag in tags:
            if (kind := tag & tokens.KIND_MASK) != tokens.CLOSE:
                self.kinds[is_key, tag >> 8 << 8].add(kind)
                general_kind = tokens.TEXT if tokens.NULL < kind < tokens.OBJECT else kind
                self._token_counts[tag >> 8 << 8, general_kind] += 1
        if is_connect := message_format.syntax == "connect":
            document = apply_logical_types(message_format.plan, document["payload"])
        result = self._replace_value(document, Source(is_key, ()), None)
        if any(self._token_counts.values()):
            raise UnsupportedShapeError("a key is repeated or escaped, or an object is converted")
        return {"schema": {}, "payload": result} if is_connect else result

    def _replace_value(self, value: Any, source: Source, index: int | None) -> Any:
        is_key, keys, _ = source
        path = tokens.hash_path(keys)
        kinds = self.kinds[is_key, path]
        if type(value) is list and tokens.LIST in kinds:
            self._token_counts[path, tokens.LIST] -= 1
            element = Source(is_key, (*keys, None))
            return [
                self._replace_value(child, element, child_index if index is None else index)
                for child_index, child in enumerate(value)
            ]
        if type(value) is dict and tokens.OBJECT in kinds:
            if value.keys() == {"schema", "payload"}:
                raise UnsupportedShapeError("the value of `schema` determines the payload's")
            self._token_counts[path, tokens.OBJECT] -= 1
            return {
                key: self._replace_value(child, Source(is_key, (*keys, key)), index)
                for key, child in value.items()
            }
        self._token_counts[path, tokens.NULL if value is None else tokens.TEXT] -= 1
        if value is None:
            return None
        if not kinds:
            raise UnsupportedShapeError("the tape lacks a value")
        is_converted = bool(self._format.get_leaf_type(keys).convert)
        if is_converted or self._format.get_logical_conversion(keys):
            signature = get_signature(value)
            if self.signatures.setdefault(source, signature) != signature:
                raise UnsupportedShapeError("converted values differ in structure")
        return self._replace_scalar(value, source, index, tokens.JSON_TEXT in kinds)

    def _replace_scalar(self, value: Any, source: Source, index: int | None, is_json: bool) -> Any:
        if type(value) is list:
            raise UnsupportedShapeError("a scalar is converted to a list")
        if type(value) is dict:
            return {
                key: self._replace_scalar(
                    child, source._replace(members=(*source.members, key)), index, False
                )
                for key, child in value.items()
            }
        if value is None:
            return None
        key = (None, *source.keys, *source.members)[-1]
        if type(value) is str and (is_json or value.startswith(("{", "["))):
            self.has_json_text = True
            if key and may_embed_json(key):
                raise UnsupportedShapeError("a string may have the sale or its lines")
        self.leaves.append(leaf := _Leaf(source, value, index))
        placeholder = f"#{len(self.leaves)}"
        if key in tokens.CONTROL_KEYS:
            if source.members or type(value) not in (str, bool) or str(value).startswith("#"):
                raise UnsupportedShapeError("the value of a control key is not in the shape")
            placeholder = value
        self.leaf_by_placeholder[placeholder] = leaf
        return placeholder


def trace_shape(
    message: ParsedMessage,
    raw_key: Any,
    formats: Mapping[bool, MessageFormat],
    tags: Mapping[bool, list[int]],
    extractor: SaleExtractor,
) -> ShapeTrace:
    """Trace the template `message`. Raises `UnsupportedShapeError` or `DecodeError`.

    `formats` and `tags` are indexed by `Source.is_key`. If they have the key's, `raw_key` is the
    deserialized key within its envelopes.
    """
    template, key = _Template(), None
    value = template.replace_scalars(message.value, formats[False], tags[False], False)
    if True in formats:
        key = unwrap_message(
            template.replace_scalars(raw_key, formats[True], tags[True], True)
        ).body
    traced_message = ParsedMessage(0, value, message.is_typed, lambda: key)
    is_typed = unwrap_message(value, message.is_typed).is_typed
    sales = extractor.extract_sales(message._replace(attributes=None))
    traced_sales = extractor.extract_sales(traced_message)
    if len(sales) != 1 or len(traced_sales) != 1:
        raise UnsupportedShapeError("the message is not one sale")
    [sale], [traced] = sales, traced_sales
    decoder = extractor.create_value_decoder(sale.lines_path, sale.preset, sale.is_cdc, is_typed)
    _check_sale(sale, traced, decoder, template)

    columns: dict[Column, ColumnSource] = {}
    for index, row in enumerate([traced.basket_row, *traced.line_rows]):
        for name, cell in row.items():
            columns[Column(name, index > 0)] = _find_source(name, cell, template)
    line_path = _find_line_path(columns, sale, template)
    leaves = defaultdict[tuple[Source, int | None], list[_Leaf]](list)
    for leaf in template.leaves:
        leaves[leaf.source, None].append(leaf)
        if leaf.element_index is not None:
            leaves[leaf.source, leaf.element_index].append(leaf)
    rows = zip(
        [sale.basket_row, *sale.line_rows], [traced.basket_row, *traced.line_rows], strict=True
    )
    for index, (row, traced_row) in enumerate(rows):
        line_index = index - 1 if index else None
        cells = {
            column: [leaf for part in source.parts for leaf in leaves[part, line_index]]
            for column, source in columns.items()
            if column.is_line == bool(index)
        }
        _check_row(row, traced_row, cells, columns, decoder, template)

    present = {leaf.source for leaf in template.leaves}
    if len(present) > MAX_SELECTED_PATHS:
        raise UnsupportedShapeError("the message has too many paths")
    used = {part._replace(members=()) for source in columns.values() for part in source.parts}
    signatures = {
        source: signature
        for source, signature in template.signatures.items()
        if source in used
        or formats[source.is_key].get_leaf_type(source.keys).convert
        or tokens.JSON_TEXT in template.kinds[source.is_key, tokens.hash_path(source.keys)]
    }
    return ShapeTrace(sale, decoder, line_path, columns, signatures, present)


def _check_sale(
    sale: FlatSale, traced: FlatSale, decoder: ValueDecoder, template: _Template
) -> None:
    if sale.is_deleted or sale[3:] != traced[3:] or len(sale.line_rows) != len(traced.line_rows):
        raise UnsupportedShapeError("the message is a deletion, or depends on its values")
    if (preset := sale.preset) and (
        has_normalizer(preset)
        or any(map(_UNSUPPORTED_PATH.search, get_mapped_paths(preset.fields)))
    ):
        raise UnsupportedShapeError("the preset computes values, or selects elements")
    if not decoder.are_cells_independent(sale.basket_row, sale.line_rows):
        raise UnsupportedShapeError("one value determines how another is decoded")
    has_item = sale.lines_path or not ITEM_ROLES.isdisjoint(map(get_role, sale.basket_row))
    if template.has_json_text and not has_item:
        raise UnsupportedShapeError("a string may have the sale")


def _list_leaves(name: str, cell: Any, template: _Template) -> list[_Leaf]:
    """Return the leaves whose placeholders are in `cell`, a value of the column `name`."""
    placeholders = cell if type(cell) is list else [cell]
    if name in KEY_COLUMNS:
        placeholders = str(cell).split(" ")
    try:
        return [template.leaf_by_placeholder[placeholder] for placeholder in placeholders]
    except KeyError, TypeError:
        raise UnsupportedShapeError(f"the column {name} is no copy of scalars") from None


def _find_source(name: str, cell: Any, template: _Template) -> ColumnSource:
    sources = tuple(leaf.source for leaf in _list_leaves(name, cell, template))
    return ColumnSource(sources[:1], True) if type(cell) is list else ColumnSource(sources)


def _find_line_path(
    columns: Mapping[Column, ColumnSource], sale: FlatSale, template: _Template
) -> KeyPath | None:
    """Return the path of the objects that are the lines, each of which has its own columns."""
    line_paths = set()
    for column, (parts, is_list) in columns.items():
        for is_key, keys, _ in parts:
            list_count = keys.count(None) - column.is_line
            if list_count < is_list or (list_count and not is_list) or (is_key and column.is_line):
                raise UnsupportedShapeError(f"the column {column.name} is from another list")
            if column.is_line:
                line_paths.add(keys[: keys.index(None) + 1])
    if len(line_paths) != bool(sale.line_rows) or any(
        template.kinds[False, tokens.hash_path(path)] != {tokens.OBJECT} for path in line_paths
    ):
        raise UnsupportedShapeError("the lines are not one list of objects")
    return next(iter(line_paths), None)


def _check_row(
    row: FlatRow,
    traced_row: FlatRow,
    cells: Mapping[Column, list[_Leaf]],
    columns: Mapping[Column, ColumnSource],
    decoder: ValueDecoder,
    template: _Template,
) -> None:
    """Check that `cells`, the leaves that `columns` select for a row, give exactly that row."""
    rebuilt_row: FlatRow = {}
    for column, leaves in cells.items():
        name, is_list = column.name, columns[column].is_list
        expected = _list_leaves(name, traced_row[name], template) if name in traced_row else []
        if list(map(id, leaves)) != list(map(id, expected)):
            raise UnsupportedShapeError(f"the column {name} has only some values of its path")
        value: Any = [leaf.value for leaf in leaves]
        if name in KEY_COLUMNS:
            value = " ".join(format_value(part) or "" for part in value)
        elif value and not is_list:
            value = decoder.decode_cell(name, column.is_line, value[0])
        if leaves:
            rebuilt_row[name] = value
    if rebuilt_row != row:
        raise UnsupportedShapeError("the placeholders and the values were extracted differently")
