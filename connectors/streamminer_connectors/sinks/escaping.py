"""Format events as plain text, in which no product name can act as markup."""

import re

from streamminer.model.events import Event

_WORD_JOINER = "\u2060"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")
_TAG_START = re.compile(r"<(?=[^\s\d=])|<(?=[^<]*>)")
_MENTION_OR_LINK = re.compile(r"(?<=@)(?=\S)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=\bwww)(?=\.)", re.I)


def escape_markup(text: str) -> str:
    """Return `text` as one line that looks the same, but has no tag, mention or link.

    HTML escaping is not enough: chat services detect "@everyone" and "https://" in plain text, and
    Alertmanager's templates escape nothing.
    """
    return _MENTION_OR_LINK.sub(
        _WORD_JOINER, _TAG_START.sub("‹", _CONTROL_CHARACTERS.sub(" ", text))
    )


def format_products(event: Event) -> str:
    return escape_markup(" + ".join(event.data.get("names") or event.data.get("items", ())))


def format_event_text(event: Event) -> str:
    """Return the `text` field of `event`, or a summary of its figures if it has none."""
    data = event.data
    if "text" in data:
        return escape_markup(data["text"])
    parts = [format_products(event), data.get("direction", "")]
    parts += [f"{name} {data[name]:,}" for name in ("utility", "baskets") if name in data]
    parts += [f"until {data['end']}"] if "end" in data else []
    return f"{event.kind.replace('.', ' ').capitalize()}: {', '.join(filter(None, parts))}."
