"""Record headers that affect decoding: CloudEvents attributes and Schema Registry ids."""

from functools import lru_cache

import numpy as np

from streamminer.model.arrays import Bools
from streamminer.model.source import Messages, RecordHeaders

KEY_SCHEMA_ID_HEADER, VALUE_SCHEMA_ID_HEADER = "__key_schema_id", "__value_schema_id"
_ATTRIBUTE_PREFIX = "ce_"


def get_header(headers: RecordHeaders, name: str) -> bytes | None:
    """Return the last value of the header `name`, as Confluent's deserializers do."""
    return dict(headers).get(name)


def get_event_attributes(headers: RecordHeaders) -> dict[str, str]:
    """Return the attributes of a binary-mode CloudEvent, or {} for any other record."""
    attributes = {
        name.removeprefix(_ATTRIBUTE_PREFIX): value.decode(errors="replace")
        for name, value in headers
        if name.startswith(_ATTRIBUTE_PREFIX) and value is not None
    }
    return {"specversion": "1.0", **attributes} if "type" in attributes else {}


def find_header_dependent(messages: Messages, uses_attributes: bool) -> Bools:
    """Return a mask of the messages that cannot be decoded from their value alone.

    `uses_attributes` says whether the mapping may refer to CloudEvents attributes.
    """
    mask = np.zeros(len(messages), np.bool_)
    for index, headers in enumerate(messages.headers or ()):
        for name, value in headers:
            if value and (
                name == VALUE_SCHEMA_ID_HEADER
                or (name == "ce_type" and (uses_attributes or _is_reversal_type(value[:1000])))
            ):
                mask[index] = True
    return mask


@lru_cache(maxsize=256)
def _is_reversal_type(event_type: bytes) -> bool:
    """Return whether `event_type` names a refund or a cancellation."""
    from streamminer_connectors.tables.table import STATUS_KEYWORDS, matches_keyword

    return any(
        matches_keyword(word, event_type.decode(errors="replace")) for word in STATUS_KEYWORDS
    )
