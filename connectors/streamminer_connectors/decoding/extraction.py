"""Extract the sales of one parsed message, each as a flat basket row and flat line rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from streamminer.model.limits import MAX_BASKET_LINES
from streamminer.model.settings import Settings
from streamminer_connectors.decoding.cdc import (
    PRIMARY_KEY_COLUMN,
    get_primary_key,
    is_void_row,
)
from streamminer_connectors.decoding.flattening import (
    EVENT_ID_COLUMN,
    TIME_ROLES,
    FlatRow,
    Flattener,
    get_mapped_paths,
)
from streamminer_connectors.decoding.inferred_schema import InferredSchema
from streamminer_connectors.decoding.key_tracker import KeyTracker
from streamminer_connectors.decoding.paths import get_by_path
from streamminer_connectors.decoding.record_discovery import (
    SaleRecord,
    find_custom_records,
    find_preset_records,
)
from streamminer_connectors.decoding.record_fields import (
    convert_line_to_object,
    get_mapped_value,
    iterate_line_lists,
    set_column,
)
from streamminer_connectors.decoding.value_decoding import ValueDecoder
from streamminer_connectors.decoding.vendors import (
    get_vendor,
    normalize_order,
    select_presets,
)
from streamminer_connectors.inference.presets import Preset
from streamminer_connectors.serialization.deserializer import ParsedMessage
from streamminer_connectors.serialization.envelopes import UnwrappedMessage, unwrap_message
from streamminer_connectors.serialization.json import DecodeError
from streamminer_connectors.serialization.logical_types import is_omitted
from streamminer_connectors.tables.column_names import EVENT_TYPE, get_role
from streamminer_connectors.tables.row_errors import quote_text

EVENT_TIME_COLUMN = "$event.time"


class FlatSale(NamedTuple):
    """A basket or a line, or the deletion of one."""

    source_index: int
    basket_row: FlatRow
    line_rows: list[FlatRow]
    lines_path: str | None
    """The path of the lines, or None if `basket_row` is itself a line."""
    preset: Preset | None = None
    is_cdc: bool = False
    is_deleted: bool = False


class SaleExtractor:
    """Extracts sales. With a `schema`, it uses only that vendor's presets and that lines path.

    Unless `is_file` is set, a message that lacks the schema's store or id is rejected.
    """

    def __init__(
        self, settings: Settings, schema: InferredSchema | None = None, *, is_file: bool = False
    ) -> None:
        self._is_file = is_file
        self._settings = settings
        self._schema = schema
        self._configured_paths = get_mapped_paths(msgspec.structs.asdict(settings.fields))
        self._lines_path = settings.fields.lines
        if self._lines_path is None and schema and not schema.vendor:
            self._lines_path = schema.lines_path or False
        self._presets = select_presets(settings.fields.preset)
        if schema:
            self._presets = [
                preset for preset in self._presets if get_vendor(preset) == schema.vendor
            ]
        self._preset_paths = {
            preset.name: get_mapped_paths(preset.fields) for preset in self._presets
        }
        self._flatteners: dict[str, Flattener] = {}
        self._stream_by_order_id: dict[str, Any] = {}
        """Used only for a file, which is always read from its start."""
        self.notes: dict[str, None] = {}
        """An ordered set of the notes for the user."""
        self.key_tracker = KeyTracker(schema, self._configured_paths)
        identity_fields = schema.identity_fields if schema and not schema.vendor else {}
        columns = set(schema.basket_columns if schema else ()) - {PRIMARY_KEY_COLUMN}
        self._identity_paths = [
            path for path in get_mapped_paths(identity_fields) if path in columns
        ]

    def extract_sales(self, message: ParsedMessage) -> list[FlatSale]:
        """Return the sales in `message`: none for a heartbeat.

        Raise `DecodeError` if it is invalid, or does not match the schema.
        """
        sales = self._find_sales(message)
        if schema := self._schema:
            for sale in sales:
                _check_shape(sale, schema)
        return sales

    def create_value_decoder(
        self, lines_path: str | None, preset: Preset | None, is_cdc: bool, is_typed: bool
    ) -> ValueDecoder:
        return ValueDecoder(
            self._settings, self._configured_paths, self.notes, lines_path, preset, is_cdc, is_typed
        )

    def _find_sales(self, message: ParsedMessage) -> list[FlatSale]:
        unwrapped = unwrap_message(message.value, message.is_typed, message.attributes)
        if unwrapped.change_kind == "none":
            return []
        if unwrapped.body is None:
            return self._read_tombstone(message)
        if self._presets and not unwrapped.change_kind:
            if records := find_preset_records(
                unwrapped.body, unwrapped.envelope_fields, self._presets
            ):
                return [self._build_sale(message, unwrapped, record) for record in records]
            if self._settings.fields.preset or self._schema:
                if _is_empty_page(unwrapped.body):
                    return []
                expected = self._presets[0]
                raise DecodeError(
                    f"it holds no {expected.title}, which has {', '.join(expected.needs)}",
                    code="not_a_vendor_order",
                )
        if unwrapped.body == []:
            raise DecodeError("it is an empty list, with no sale in it", code="empty_list")
        if unwrapped.change_kind == "update" and self._omits_lines(unwrapped.body):
            return self._read_partial_update(message, unwrapped)
        records = find_custom_records(unwrapped.body, unwrapped.envelope_fields, self._lines_path)
        return [self._build_sale(message, unwrapped, record) for record in records]

    def _omits_lines(self, row: dict[str, Any]) -> bool:
        """Return whether the updated `row` lacks its unchanged column of lines."""
        if isinstance(self._lines_path, str):
            scope = (
                self._lines_path.removeprefix("payload.").removeprefix("after.").partition(".")[0]
            )
            return (
                is_omitted(row[scope])
                if scope in row
                else get_by_path(row, self._lines_path) is None
            )
        has_item = not {"item", "product"}.isdisjoint(map(get_role, row))
        return self._lines_path is None and not has_item and any(map(is_omitted, row.values()))

    def _read_partial_update(
        self, message: ParsedMessage, unwrapped: UnwrappedMessage
    ) -> list[FlatSale]:
        """A cancellation removes the basket. Any other update leaves the stored lines alone."""
        if self._schema is None:
            return []  # It does not help to infer the schema.
        record = SaleRecord(unwrapped.body, unwrapped.envelope_fields)
        if not is_void_row(self._read_basket_row(message, unwrapped, record, None), self._settings):
            return []
        return [self._build_sale(message, unwrapped._replace(change_kind="delete"), record)]

    def _read_basket_row(
        self,
        message: ParsedMessage,
        unwrapped: UnwrappedMessage,
        record: SaleRecord,
        path: str | None,
    ) -> FlatRow:
        """Return the columns beside the lines, which are at `path`."""
        body, preset, schema = record.body, record.preset, self._schema
        flattener = self._get_flattener("")
        basket_row: FlatRow = (
            {}
            if preset
            else flattener.flatten_into({}, body)
            if path
            else flattener.flatten_line(body)
        )
        for name in self._preset_paths[preset.name] if preset else ():
            if not name.startswith(f"{path}.".partition(".")[0] + "."):
                set_column(basket_row, name, get_by_path(body, name.removeprefix("$.")))
        for name in self._configured_paths:
            if not (path and name.startswith(f"{path}.")):
                set_column(basket_row, name, get_mapped_value(name, message, record))
        if preset:
            self._add_preset_stream(preset, basket_row, record)
            return basket_row
        if record.page and (schema is None or "stream" in schema.identity_fields):
            page = self._get_flattener("").flatten_into({}, record.page)
            basket_row = {
                name: value for name, value in page.items() if get_role(name) == "stream"
            } | basket_row
        if "specversion" in unwrapped.envelope_fields:
            set_column(basket_row, EVENT_TYPE, unwrapped.envelope_fields.get("type"))
            if TIME_ROLES.isdisjoint(map(get_role, basket_row)):
                set_column(basket_row, EVENT_TIME_COLUMN, unwrapped.envelope_fields.get("time"))
            if schema is None or EVENT_ID_COLUMN in self._identity_paths:
                set_column(basket_row, EVENT_ID_COLUMN, unwrapped.envelope_fields.get("id"))
        for name in self._identity_paths:
            if name not in basket_row:
                set_column(basket_row, name, get_mapped_value(name, message, record))
        if unwrapped.change_kind:
            basket_row = {
                name: value for name, value in basket_row.items() if not is_omitted(value)
            }
        return basket_row

    def _is_bare_cancellation(self, basket_row: FlatRow, unwrapped: UnwrappedMessage) -> bool:
        """Return whether a message without lines cancels a basket of a feed of baskets."""
        has_baskets = self._schema is not None and self._schema.lines_path is not None
        return has_baskets and not unwrapped.change_kind and is_void_row(basket_row, self._settings)

    def _add_preset_stream(self, preset: Preset, basket_row: FlatRow, record: SaleRecord) -> None:
        """Take a missing store from the webhook's envelope, or from the order in the file."""
        if name := preset.message.get("envelope_stream"):
            set_column(basket_row, name, basket_row.get(name) or record.envelope_fields.get(name))
        if "order_id" in preset.message and self._is_file:
            order_id = str(record.body.get(preset.message["order_id"]))
            name = preset.message["order_stream"]
            if name not in record.body:
                set_column(basket_row, name, self._stream_by_order_id.get(order_id))
            elif name in basket_row:
                self._stream_by_order_id[order_id] = basket_row[name]
        elif "order_id" in preset.message and "within" in preset.message and not record.is_nested:
            self._check_refund_stream(preset, basket_row)

    def _check_refund_stream(self, preset: Preset, basket_row: FlatRow) -> None:
        """Reject a standalone refund without a store, if the feed's orders have stores.

        Its order may have been read before a restart or by another group member, so only the
        message itself can name the store.
        """
        if self._schema is None or self._settings.fields.stream is not None:
            return
        has_stores = preset.message["order_stream"] in self._schema.basket_columns
        stream_paths = get_mapped_paths({"stream": preset.fields["stream"]})
        if has_stores and basket_row.keys().isdisjoint(stream_paths):
            raise DecodeError(
                f"this {preset.title} has no {next(iter(stream_paths))}, so its store is unknown. "
                "Send the updated order, which includes the refund",
                code="unknown_refund_store",
            )

    def _build_sale(
        self, message: ParsedMessage, unwrapped: UnwrappedMessage, record: SaleRecord
    ) -> FlatSale:
        preset = record.preset
        if preset and preset.refuse:
            raise DecodeError(preset.refuse, code="unsupported_vendor_message")
        if preset:
            record = record._replace(body=normalize_order(preset, record.body))
        path = (
            self._lines_path if isinstance(self._lines_path, str) and preset else record.lines_path
        )
        basket_row = self._read_basket_row(message, unwrapped, record, path)
        if path is None and self._is_bare_cancellation(basket_row, unwrapped):
            assert self._schema is not None
            # Without a store, it applies to every stream.
            self.key_tracker.restore_keys(basket_row, is_required=False)
            return FlatSale(
                message.source_index, basket_row, [], self._schema.lines_path, is_deleted=True
            )
        lines = [] if path is None else list(self._iterate_line_rows(record, path))
        if path:
            basket_row.pop(path, None)
        if unwrapped.change_kind != "delete":
            # A message of another shape gets a better cause from `_check_shape`.
            if not preset and self._schema and path == self._schema.lines_path:
                self.key_tracker.restore_keys(basket_row, is_required=not self._is_file)
            is_cdc, is_typed = bool(unwrapped.change_kind), unwrapped.is_typed
            self.create_value_decoder(path, preset, is_cdc, is_typed).decode_rows(basket_row, lines)
        if not unwrapped.change_kind:
            return FlatSale(message.source_index, basket_row, lines, path, preset)

        set_column(
            basket_row, PRIMARY_KEY_COLUMN, get_primary_key(message.decode_key(), record.body)
        )
        if unwrapped.change_kind == "delete":
            # Unless the table logs whole rows, its other columns hold zeros and blanks.
            retained_columns = {
                name: value for name, value in basket_row.items() if value not in (0, "")
            }
            if PRIMARY_KEY_COLUMN in basket_row:
                retained_columns[PRIMARY_KEY_COLUMN] = basket_row[PRIMARY_KEY_COLUMN]
            path = self._schema.lines_path if self._schema else path
            return FlatSale(
                message.source_index, retained_columns, [], path, is_cdc=True, is_deleted=True
            )
        if (
            unwrapped.change_kind == "update"
            and PRIMARY_KEY_COLUMN not in basket_row
            and not (path or self._settings.fields.line)
        ):
            raise DecodeError(
                "it changes a row that has no key; set fields.line to the row's id",
                code="missing_primary_key",
            )
        return FlatSale(message.source_index, basket_row, lines, path, is_cdc=True)

    def _iterate_line_rows(self, record: SaleRecord, path: str) -> Iterator[FlatRow]:
        preset, prefix = record.preset, f"{path}."
        parent_path = path.rpartition(".")[0]
        names = [*(self._preset_paths[preset.name] if preset else ())]
        line_paths = [
            (name, name.removeprefix(prefix)) for name in names if name.startswith(prefix)
        ]
        parent_paths = [
            name for name in names if name.startswith(f"{parent_path}.") and prefix not in name
        ]
        for name in self._configured_paths:
            line_paths.append((prefix + name.removeprefix(prefix), name.removeprefix(prefix)))
        flatten = self._get_flattener(prefix).flatten_line
        line_count = 0
        for parent, lines in iterate_line_lists(record, path):
            line_count += len(lines)
            if line_count > MAX_BASKET_LINES:
                raise DecodeError(
                    f"it has more than {MAX_BASKET_LINES:,} lines, which is the limit",
                    code="too_many_lines",
                )
            for line in lines:
                if type(line) is not dict:
                    line = convert_line_to_object(line, path)
                row = {} if preset else flatten(line)
                for column, name in line_paths:
                    set_column(row, column, get_by_path(line, name))
                for name in parent_paths:
                    set_column(row, name, get_by_path(parent, name[len(parent_path) + 1 :]))
                yield row

    def _get_flattener(self, prefix: str) -> Flattener:
        if prefix not in self._flatteners:
            if len(self._flatteners) > 100:
                self._flatteners.clear()
            keep_ids = self._schema is None and not prefix
            self._flatteners[prefix] = Flattener(prefix[:-1], prefix, keep_ids=keep_ids)
        return self._flatteners[prefix]

    def _read_tombstone(self, message: ParsedMessage) -> list[FlatSale]:
        """Return the deletion of the basket or row that the record's key identifies."""
        schema, key = self._schema, message.decode_key()
        has_unique_id = schema.unique_id if schema else self._settings.fields.unique_id
        if schema is None and (has_unique_id or type(key) is dict):
            return []  # Nothing has been counted yet.
        if schema is None or not has_unique_id:
            raise DecodeError(
                "it has no value. If it is a tombstone that should remove the basket named by "
                "its key, set fields.unique_id = true",
                code="unexpected_tombstone",
            )
        if key is None:
            if schema.is_cdc:
                return []  # The preceding delete event has removed the row.
            raise DecodeError("it has neither a value nor a key", code="empty_record")
        basket_row: FlatRow = (
            self._get_flattener("").flatten_into({}, key) if type(key) is dict else {}
        )
        for name in self._configured_paths:
            set_column(
                basket_row,
                name,
                get_mapped_value(name, message, SaleRecord(key if type(key) is dict else {}, {})),
            )
        if schema.is_cdc:
            basket_row[PRIMARY_KEY_COLUMN] = get_primary_key(key, {})
        id_field = schema.identity_fields.get("basket" if schema.lines_path else "line")
        if isinstance(id_field, str) and (type(key) is not dict or len(key) == 1):
            for candidate in get_mapped_paths({"basket": id_field}):
                basket_row.setdefault(candidate, get_primary_key(key, {}))
        preset = next(
            (candidate for candidate in self._presets if "within" not in candidate.message), None
        )
        return [
            FlatSale(
                message.source_index,
                basket_row,
                [],
                schema.lines_path,
                preset,
                schema.is_cdc,
                is_deleted=True,
            )
        ]


def _check_shape(sale: FlatSale, schema: InferredSchema) -> None:
    if sale.is_cdc != schema.is_cdc:
        negation = "not " if schema.is_cdc else ""
        raise DecodeError(
            f"it is {negation}a Debezium change event, unlike the other messages",
            code="change_event_mismatch",
        )
    if sale.lines_path != schema.lines_path and not sale.preset:
        path = quote_text(schema.lines_path or "")
        raise DecodeError(
            f"it has no list of lines at {path}, where the other messages have",
            code="missing_lines",
        )


def _is_empty_page(body: Any) -> bool:
    return body in ([], {}) or (type(body) is dict and len(body) <= 3 and [] in body.values())
