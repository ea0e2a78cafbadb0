"""The canonical spelling of a stream's name, and the aliases that stored states have for it."""

import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import replace

from streamminer.model.hashing import hash_texts
from streamminer.model.read_result import ReadResult

ALIASES_META_KEY = "stream_aliases"
"""In a state's `meta`: a JSON object from canonical names to the names of stored streams."""
_PUNCTUATION = str.maketrans("\u2018\u2019\u00b4\u201c\u201d\u2013\u2014", "'''\"\"--")


def normalise_text(text: str) -> str:
    """Return `text` in Unicode NFKC, with ASCII apostrophes, quotation marks and dashes.

    >>> normalise_text("Joe\\u2019s\\u00a0Cafe\\u0301")
    "Joe's Café"
    """
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", text.translate(_PUNCTUATION)).translate(_PUNCTUATION)


def compute_loose_key(code: str) -> str:
    """Return `code` without leading zeros, or without case, spacing and typographic variants.

    The key starts with a NUL, so it equals no code.
    """
    code = normalise_text(code)
    if code.isdigit():
        return "\0" + code.lstrip("0")
    return "\0" + "".join(code.casefold().split())


def find_stream_name(name: str, known_names: Collection[str]) -> str:
    """Return the member of `known_names` that `name` spells, or else its canonical form."""
    if name in known_names:
        return name
    canonical_name = normalise_text(name)
    if canonical_name in known_names:
        return canonical_name
    matches = (known for known in known_names if normalise_text(known) == canonical_name)
    return next(matches, canonical_name)


def apply_stream_aliases(read_result: ReadResult, aliases: Mapping[str, str]) -> ReadResult:
    """Return `read_result` with each stream name that is a key of `aliases` replaced."""
    if not aliases:
        return read_result
    omitted = read_result.batch.omitted
    if omitted is not None:
        hashes = omitted.stream.copy()
        for old, new in zip(hash_texts([*aliases]), hash_texts([*aliases.values()]), strict=True):
            hashes[omitted.stream == old] = new
        omitted = omitted._replace(stream=hashes)
    names = [aliases.get(name, name) for name in read_result.batch.streams]
    return replace(
        read_result,
        batch=replace(read_result.batch, streams=names, omitted=omitted),
        zones={aliases.get(name, name): zone for name, zone in read_result.zones.items()},
    )
