"""Detection of a text file's encoding, and conversion to UTF-8."""

import codecs
import mmap
import re
from collections.abc import Iterator
from typing import cast

lazy import rs_chardet
lazy from bs4 import UnicodeDammit

from streamminer.model.errors import InputError
from streamminer_connectors.sources.files.content import FileContent

_SAMPLE_BYTES = 1 << 20
_PYTHON_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "cp950"}
_PYTHON_CODECS |= {"windows-874": "cp874", "UTF-8": "cp1252"}
"""Python's codecs for the detector's WHATWG names. "UTF-8" is its result for an empty sample."""


def detect_encoding(data: bytes | mmap.mmap) -> str:
    """Return the legacy encoding of `data`, according to chardetng, the detector of Firefox.

    The detector reads about 4 MB a second, so it gets a sample: the distinct non-ASCII words.
    Given a whole file, it also misreads cp1252 text whose only non-ASCII character is "£".
    """
    first_match = re.search(rb"[\x80-\xff]", data)
    start = max(first_match.start() - 100, 0) if first_match else 0
    text = data[start : start + _SAMPLE_BYTES]
    words = re.findall(rb"[@-\xff]{2,}", text)[: -1 if len(text) == _SAMPLE_BYTES else None]
    sample = b"".join(word + b" " for word in dict.fromkeys(words) if not word.isascii())
    name: str = rs_chardet.detect_rs_enc_name(sample)
    return _PYTHON_CODECS.get(name, name)


def _iterate_encodings(content: FileContent, encoding: str | None) -> Iterator[str]:
    """Yield the encodings to try, lazily, so that UTF-8 text never reaches the detector."""
    yield encoding or "utf-8"
    if not encoding:
        yield detect_encoding(content.data)
    yield "latin-1"  # It decodes any bytes, so UnicodeDammit never substitutes characters.


def _is_plain_utf8(data: bytes | mmap.mmap) -> bool:
    """Return whether `data` is valid UTF-8 with no byte order mark."""
    if isinstance(data, bytes) and data.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _SAMPLE_BYTES):
            end = start + _SAMPLE_BYTES
            decoder.decode(data[start:end], final=end >= len(data))
    except UnicodeDecodeError:
        return False
    return data[:3] != codecs.BOM_UTF8


def convert_to_utf8(
    content: FileContent, encoding: str | None = None
) -> tuple[FileContent, list[str]]:
    """Return `content` as UTF-8 with no byte order mark, and a note if its encoding was detected.

    A byte order mark has priority over `encoding`.
    """
    name = content.name
    if not re.search(rb"[^\s\0\xef\xbb\xbf\xfe\xff]", content.data):
        raise InputError(f"{name}: it is empty.")
    if not encoding and _is_plain_utf8(content.data):
        return content, []  # Importing bs4 would take a tenth of a short command.
    encodings = cast("list[str]", _iterate_encodings(content, encoding))
    decoded = UnicodeDammit(cast("bytes", content.data), user_encodings=encodings)
    codec = codecs.lookup(decoded.original_encoding or "latin-1").name
    if codec == "iso8859-1" and codec != codecs.lookup(encoding or "utf-8").name:
        raise InputError(
            f"{name}: it is not text in {encoding or 'UTF-8, UTF-16 or any detected encoding'}. "
            "Save it as UTF-8, or set fields.encoding."
        )
    if codec == "utf-8" and decoded.markup is content.data:
        return content, []
    note = (
        f"{name} is not UTF-8, and is read as {codec}. If letters look wrong, save it as "
        "UTF-8, or for sales set fields.encoding."
    )
    is_detected = not encoding and decoded.original_encoding != decoded.detector.sniffed_encoding
    text = FileContent(name, (decoded.unicode_markup or "").encode(errors="replace"))
    return text, [note] if is_detected else []
