"""Find the sales in a message of any shape, and the list of lines in each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from streamminer_connectors.decoding.flattening import (
    AMOUNT_ROLES,
    TIME_ROLES,
    Flattener,
    get_path_role,
)
from streamminer_connectors.decoding.paths import get_by_path
from streamminer_connectors.inference.presets import Preset
from streamminer_connectors.serialization.envelopes import unwrap_message
from streamminer_connectors.serialization.json import DecodeError, parse_json
from streamminer_connectors.tables.column_names import get_pattern, get_role, normalise_name
from streamminer_connectors.tables.row_errors import quote_text

_LINES_KEY = re.compile(
    r"(order(ed)?|sales?|invoice|receipt|basket|cart|ticket|transaction|purchased?|sold){0,2}(line)?"
    r"(lines|items|products|articles|positions|goods)|(order|sales?|invoice)details|basket|cart"
    r"|positionen|artikel|lignes|produits|lineas|productos|articulos|righe|articoli|itens|regels"
)
_EXCLUDED_KEY = re.compile(
    r"pay(?!load)|tender|tax|vat|discount|coupon|ship|fee|charge|refund|modifier|return|recommend"
    r"|suggest|related|upsell|wish|viewed|saved|removed|cancel|void|fulfil|package|deliver|previous"
)
_HEADER_KEY = re.compile(r"head|info|meta|summary|main")
_EMBEDDING_KEYS = ("payload", "data", "body", "Message", "message", "value")
"""Keys under which webhooks and queues pass JSON on as a string."""
_MAX_DEPTH = 6
ITEM_ROLES = frozenset({"item", "product", "name", "code"})
_ID_ROLES = frozenset({"basket", "id"})
_JSON_PREFIXES = ('{"', "{\n", '{ "', "[{")
_LINE_FLATTENER = Flattener("lines", "lines.")


class SaleRecord(NamedTuple):
    """One basket, or one line of a basket."""

    body: dict[str, Any]
    envelope_fields: dict[str, Any]
    """The fields of the enclosing objects, for paths that start at the message's root."""
    lines_path: str | None = None
    preset: Preset | None = None
    page: dict[str, Any] | None = None
    """The object that lists this sale among others. It may name their store."""
    is_nested: bool = False
    """Whether this is a refund within its order."""


def list_leaf_paths(message: Any, is_typed: bool) -> list[str]:
    """Return the paths of up to 100 values of `message`, to display in an error."""
    try:
        return list(islice(_iterate_leaf_paths(unwrap_message(message, is_typed).body, ""), 100))
    except DecodeError:
        return []


def _iterate_leaf_paths(value: Any, path: str) -> Iterator[str]:
    if type(value) is dict:
        for key, child in value.items():
            yield from _iterate_leaf_paths(child, f"{path}.{key}" if path else key)
    elif type(value) is list and value:
        yield from _iterate_leaf_paths(value[0], path)
    elif path:
        yield path


def find_preset_records(
    body: Any, envelope_fields: dict[str, Any], presets: Sequence[Preset]
) -> list[SaleRecord]:
    """Return the orders in a vendor's message: one order, a page of orders, or a webhook."""
    return list(_iterate_orders(body, envelope_fields, presets, _MAX_DEPTH))


def _iterate_orders(
    body: Any, envelope_fields: dict[str, Any], presets: Sequence[Preset], depth: int
) -> Iterator[SaleRecord]:
    if type(body) is list:
        for element in body:
            yield from _iterate_orders(element, envelope_fields, presets, depth)
    if type(body) is not dict:
        return
    for preset in presets:
        is_root = preset.message.get("standalone", "within" not in preset.message)
        if is_root and all(key in body for key in preset.needs):
            yield SaleRecord(body, envelope_fields, preset.fields.get("lines"), preset)
            yield from _iterate_refunds(body, envelope_fields, presets, preset)
            return
    if depth:
        _parse_embedding_keys(body)
        envelope_fields = envelope_fields | body
        for value in body.values():
            yield from _iterate_orders(value, envelope_fields, presets, depth - 1)


def _iterate_refunds(
    order: dict[str, Any],
    envelope_fields: dict[str, Any],
    presets: Sequence[Preset],
    order_preset: Preset,
) -> Iterator[SaleRecord]:
    """Yield each refund in `order` as a basket, which inherits the fields that it lacks."""
    for preset in presets:
        if preset.message.get("within") == order_preset.name:
            refunds = order.get(preset.message["each"])
            for refund in refunds if type(refunds) is list else ():
                if type(refund) is dict:
                    yield SaleRecord(
                        order | refund,
                        envelope_fields,
                        preset.fields["lines"],
                        preset,
                        is_nested=True,
                    )


class _NestedList(NamedTuple):
    """A list in a message, with the `keys` that lead to it."""

    keys: tuple[str, ...]
    elements: list[Any]

    @property
    def path(self) -> str:
        return ".".join(self.keys)


def find_custom_records(
    body: Any,
    envelope_fields: dict[str, Any],
    lines_path: str | bool | None,
    depth: int = _MAX_DEPTH,
) -> list[SaleRecord]:
    """Return the sales in a message without a preset.

    `lines_path` is the expected path of the lines, False if each sale is one line, or None if
    unknown.
    """
    if type(body) is list:
        return [
            page_record
            for element in body
            for page_record in find_custom_records(element, envelope_fields, lines_path, depth)
        ]
    if type(body) is not dict:
        description = (
            "null" if body is None else "a string" if type(body) is str else "a single value"
        )
        raise DecodeError(f"it is {description}, not a JSON object", code="not_an_object")
    if (
        type(lines_path) is str
        and type(body.get(lines_path)) is list
        and not _is_page(body, body[lines_path])
    ):
        return [SaleRecord(_merge_header(body), envelope_fields, lines_path)]
    _parse_embedding_keys(body)
    if depth and len(body) == 1:
        [only_child] = body.values()
        if type(only_child) is dict:
            return find_custom_records(only_child, envelope_fields | body, lines_path, depth - 1)
    lists = list(_iterate_lists(body, (), _MAX_DEPTH))
    pages = [element for element in lists if depth and _is_page(body, element.elements)]
    record = None
    if lines_path is not False:
        record = _find_basket(
            body,
            envelope_fields,
            [candidate for candidate in lists if candidate not in pages],
            lines_path,
        )
    if pages and not (record and _get_roles(record.body) & TIME_ROLES):
        (first_key, *keys), page_fields = pages[0].keys, envelope_fields | body
        return [
            page_record._replace(page=body)
            for element in pages[0].elements
            for page_record in find_custom_records(
                element,
                page_fields | {first_key: _wrap_in_keys(element, keys[::-1])},
                lines_path,
                depth - 1,
            )
        ]
    if record:
        return [record]
    if _get_roles(body).isdisjoint(ITEM_ROLES):
        if (wrapper := _find_line_object(body, depth)) is not None:
            return [SaleRecord(_unwrap_sale(body, wrapper, len(wrapper)), envelope_fields | body)]
        if depth and _parse_embedded_json(body, depth):
            return find_custom_records(body, envelope_fields, lines_path, depth - 1)
    return [SaleRecord(body, envelope_fields)]


def _find_basket(
    body: dict[str, Any],
    envelope_fields: dict[str, Any],
    lists: list[_NestedList],
    lines_path: str | bool | None,
) -> SaleRecord | None:
    """Return `body` as a basket, if one of `lists` or the path `lines` holds its lines."""
    if type(lines_path) is str:
        expected = [
            candidate for candidate in lists if f".{candidate.path}".endswith(f".{lines_path}")
        ]
        if exact := [candidate for candidate in expected if candidate.path == lines_path]:
            return SaleRecord(
                _unwrap_sale(body, exact[0].keys[:-1], 0), envelope_fields | body, lines_path
            )
        if any(get_by_path(scope, lines_path) is not None for scope in (body, envelope_fields)):
            return SaleRecord(body, envelope_fields, lines_path)
        expected = [
            candidate
            for candidate in expected
            if ".".join(_split_wrapper(candidate)[1]) == lines_path
        ]
        if expected:
            lists = sorted(expected, key=lambda candidate: _is_excluded(candidate.keys))[:1]
    selected = lists[0] if type(lines_path) is str and expected else _choose_lines(body, lists)
    if selected is None:
        return None
    wrapper, keys = _split_wrapper(selected)
    sale = _unwrap_sale(body, selected.keys[:-1], len(wrapper))
    return SaleRecord(
        sale, envelope_fields | body if len(selected.keys) > 1 else envelope_fields, ".".join(keys)
    )


def _choose_lines(body: dict[str, Any], lists: list[_NestedList]) -> _NestedList | None:
    """Return the list that is most like lines sold. Raises `DecodeError` for a tie."""
    is_line = bool(lists) and not _get_roles(body).isdisjoint(("item", "product"))
    scored = []
    for candidate in lists:
        roles = _get_line_roles(candidate.elements)
        is_named = _is_lines_key(candidate.keys[-1])
        has_values = roles & ITEM_ROLES and (roles & AMOUNT_ROLES or "quantity" in roles)
        if is_named or (has_values and not is_line and not _is_excluded(candidate.keys[-1:])):
            evidence = bool(roles & AMOUNT_ROLES) + ("quantity" in roles) + ("item" in roles)
            scored.append(((not _is_excluded(candidate.keys), 2 * is_named + evidence), candidate))
    if not scored:
        return None
    top_score = max(score for score, _ in scored)
    best, *tied = (candidate for score, candidate in scored if score == top_score)
    if conflicting := [candidate for candidate in tied if candidate.elements != best.elements]:
        raise DecodeError(
            f"{quote_text(best.path)} and {quote_text(conflicting[0].path)} both look like the "
            "lines sold; set fields.lines to one of them",
            code="ambiguous_lines",
        )
    return best


def _is_excluded(keys: Sequence[str]) -> bool:
    """Return whether a key in `keys` names something other than the sale, such as payments."""
    return any(_EXCLUDED_KEY.search(normalise_name(key)) for key in keys)


def _get_line_roles(elements: list[Any]) -> set[str | None]:
    lines = [element for element in elements[:3] if type(element) is dict]
    return {
        get_path_role(path, "lines")
        for line in lines
        for path in _LINE_FLATTENER.flatten_line(line)
    }


def _split_wrapper(nested_list: _NestedList) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split the keys after the last one that would hide the roles of the paths below it."""
    keys = nested_list.keys
    unknown_indices = [
        index for index, key in enumerate(keys[:-1], 1) if not _is_known_container(key)
    ]
    wrapper_depth = max(unknown_indices, default=0)
    return keys[:wrapper_depth], keys[wrapper_depth:]


@lru_cache(maxsize=1024)
def _is_known_container(key: str) -> bool:
    return bool(get_pattern("holder").fullmatch(normalise_name(key)))


def _unwrap_sale(body: dict[str, Any], keys: Sequence[str], merge_count: int) -> dict[str, Any]:
    """Merge the objects at the first `merge_count` of `keys` into `body`.

    The id and time of an envelope are those of the delivery, so the sale's own replace them.
    """
    if not keys:
        return _merge_header(body)
    inner = _unwrap_sale(body[keys[0]], keys[1:], merge_count - 1)
    roles, scope = _get_roles(inner), inner
    for key in keys[max(1, merge_count) :]:
        roles |= _get_roles(scope := scope[key])
    shadowed: set[str] = set()
    if roles & TIME_ROLES:
        shadowed |= TIME_ROLES | ({"id"} if roles & {"id", "code"} else set())
    if "basket" in roles:
        shadowed |= _ID_ROLES
    envelope = {key: value for key, value in body.items() if _get_role(key, value) not in shadowed}
    if merge_count <= 0:
        return envelope | {keys[0]: inner}
    envelope.pop(keys[0], None)
    return envelope | inner if roles & TIME_ROLES else inner | envelope


def _merge_header(body: dict[str, Any]) -> dict[str, Any]:
    """If `body` has no time, merge into it a child object that holds the sale's time and id."""
    if (
        any(_get_role(*field) in TIME_ROLES for field in body.items())
        or _get_roles(body) & TIME_ROLES
    ):
        return body
    for key, child in body.items():
        roles = _get_roles(child)
        is_header = "basket" in roles or _HEADER_KEY.search(normalise_name(key))
        if roles & TIME_ROLES and is_header and not _is_excluded([key]):
            return dict(child | body)
    return body


def _find_line_object(body: dict[str, Any], depth: int) -> tuple[str, ...] | None:
    """Return the keys that lead to a nested object with an item and money."""
    for key, child in body.items():
        if depth and type(child) is dict and not _is_excluded([key]):
            roles = _get_roles(child)
            if roles & ITEM_ROLES and roles & AMOUNT_ROLES:
                return (key,)
            if (keys := _find_line_object(child, depth - 1)) is not None:
                return (key, *keys)
    return None


def _parse_embedded_json(body: dict[str, Any], depth: int) -> bool:
    """Replace each string that holds a JSON object by its value. Return whether there was any."""
    changed = False
    for key, value in body.items():
        if type(value) is dict and depth:
            changed |= _parse_embedded_json(value, depth - 1)
        elif type(value) is str and value.startswith(_JSON_PREFIXES):
            with suppress(DecodeError):
                body[key], changed = parse_json(value), True
    return changed


def _wrap_in_keys(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = {key: value}
    return value


def may_embed_json(key: str) -> bool:
    """Return whether a string under `key` may be JSON that contains a sale or its lines."""
    return key in _EMBEDDING_KEYS or _is_lines_key(key)


def _parse_embedding_keys(body: dict[str, Any]) -> None:
    for key in _EMBEDDING_KEYS:
        if type(text := body.get(key)) is str and text.startswith(_JSON_PREFIXES):
            body[key] = parse_json(text)


def _iterate_lists(
    body: dict[str, Any], keys: tuple[str, ...], depth: int
) -> Iterator[_NestedList]:
    """Yield each list in `body`, outermost first."""
    object_keys = []
    for key, value in body.items():
        if type(value) is list:
            yield _NestedList((*keys, key), value)
        elif type(value) is dict:
            object_keys.append(key)
        elif type(value) is str and value.startswith("[") and _is_lines_key(key):
            body[key] = parse_json(value)  # A database's JSON column.
            yield _NestedList((*keys, key), body[key])
    for key in object_keys if depth else ():
        yield from _iterate_lists(body[key], (*keys, key), depth - 1)


@lru_cache(maxsize=1024)
def _is_lines_key(key: str) -> bool:
    return len(key) < 50 and bool(_LINES_KEY.fullmatch(normalise_name(key)))


def _get_roles(value: Any) -> set[str | None]:
    if type(value) is not dict:
        return set()
    fields = list(value.items())
    for key, child in value.items():
        if type(child) is dict:
            fields += [(f"{key}.{name}", grandchild) for name, grandchild in child.items()]
    return {_get_role(key, child) for key, child in fields}


def _get_role(key: str, value: Any) -> str | None:
    """Return the role of a field. A container "data" is no date, nor an object "items" an item."""
    role = get_role(key)
    if role == "product" and type(value) is dict:
        return None
    return None if role in TIME_ROLES and type(value) in (dict, list) else role


def _is_page(parent: dict[str, Any], elements: list[Any]) -> bool:
    """Return whether `elements` are sales, each with its own time, and not the lines of one."""
    if (
        not elements
        or type(elements[0]) is not dict
        or TIME_ROLES.isdisjoint(map(get_role, elements[0]))
    ):
        return False
    first, parent_roles = elements[0], _get_roles(parent)
    roles = _get_roles(first)
    lists = {key: value for key, value in first.items() if type(value) is list}
    if (parent_roles | roles).isdisjoint(("item", "product")) and any(
        (line_roles := _get_line_roles(value)) & ITEM_ROLES
        and line_roles & AMOUNT_ROLES
        and not _is_excluded([key])
        for key, value in lists.items()
    ):
        return True
    if parent_roles & TIME_ROLES and not parent_roles.isdisjoint(
        ("basket", "id", "item", "product")
    ):
        return False
    if any(map(_is_lines_key, lists)):
        return True
    return "basket" not in parent_roles and "basket" in roles and bool(roles & ITEM_ROLES)
