"""Messages that name an option, which the command and the Python API spell differently."""

from string.templatelib import Template
from typing import NamedTuple, Self


class OptionReference(NamedTuple):
    """An option by its Python keyword, with the value to suggest. True is for a switch."""

    keyword: str
    value: bool | int | str | None = None

    def format_flag(self) -> str:
        flag = f"--{self.keyword.replace('_', '-')}"
        return flag if self.value is None or self.value is True else f"{flag} {self.value}"

    def format_keyword(self) -> str:
        value = self.value
        if isinstance(value, str):
            value = f"{float(value[:-1]) / 100:g}" if value.endswith("%") else f'"{value}"'
        return self.keyword if value is None else f"{self.keyword}={value}"


class OptionMessage(str):
    """A message with the command's spelling, whose `python_text` has that of the Python API.

    Examples
    --------
    >>> share, flush = OptionReference("min_share", "43%"), OptionReference("flush", True)
    >>> message = OptionMessage.from_template(t"Try {share} or {flush} for {1200:,} rows.")
    >>> message
    'Try --min-share 43% or --flush for 1,200 rows.'
    >>> message.python_text
    'Try min_share=0.43 or flush=True for 1,200 rows.'
    """

    python_text: str

    @classmethod
    def from_texts(cls, command_text: str, python_text: str) -> Self:
        message = cls(command_text)
        message.python_text = python_text
        return message

    @classmethod
    def from_template(cls, template: Template) -> Self:
        """Render each `OptionReference` and `OptionMessage` in `template` in both spellings."""
        command_parts, python_parts = [], []
        for part in template:
            value = part if isinstance(part, str) else part.value
            if isinstance(value, OptionReference):
                value = cls.from_texts(value.format_flag(), value.format_keyword())
            elif not isinstance(part, str) and not isinstance(value, OptionMessage):
                value = format(value, part.format_spec)
            command_parts.append(value)
            python_parts.append(get_python_text(value))
        return cls.from_texts("".join(command_parts), "".join(python_parts))


def get_python_text(message: str) -> str:
    """Return `message` as it is shown to a caller of the Python API."""
    return message.python_text if isinstance(message, OptionMessage) else message
