"""Merge the layers of settings: `--paper`, the file, the environment, `--set` and flags."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from streamminer.model.errors import SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.rollups import CHAIN_NAME, RollupSettings
from streamminer.model.settings.type_info import (
    find_setting_type,
    iterate_variants,
    list_setting_keys,
)
lazy from streamminer.model.settings.validation import describe_unknown_key, find_violation

ENVIRONMENT_PREFIX = "STREAMMINER_"
PAPER_SETTINGS = {
    "findings.filter": "none",
    "limits.max_size": 0,
    "limits.min_baskets": 1,
    "limits.work": 0,
    "limits.findings": 0,
    "trend.max_empty_bins": 0,
    "trend.direction": "rising",
    "time.closed_bins": "keep",
}
_ASSIGNMENT_PATTERN = re.compile(
    r"\s*(?P<key>(?:time\.zones|fields\.\w+)\.[^=]+|[\w-]+(?:\.[\w-]+)*)\s*=(?P<value>.*)",
    re.DOTALL,
)
_SETTING_TYPES_BY_TOML_TYPE: dict[type, tuple[type, ...]] = {
    bool: (inspect.BoolType,),
    int: (inspect.IntType, inspect.FloatType),
    float: (inspect.FloatType,),
    list: (inspect.ListType,),
    dict: (inspect.DictType, inspect.StructType),
}


class _SettingEntry(NamedTuple):
    """The value that one layer gives to a setting or a section."""

    path: tuple[str, ...]
    value: Any
    origin: str
    """The file, variable or option to name in an error message. Empty for an override."""
    needs_parsing: bool = False
    """Whether `value` is command-line or environment text, which may denote another type."""


def load_settings(
    file: Path | None = None,
    assignments: Sequence[str] = (),
    overrides: Mapping[str, Any] = {},
    *,
    paper: bool = False,
    chain: bool = False,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """Merge and validate the settings.

    The precedence, from low to high, is `paper`, `file`, `environ`, `assignments`, `overrides`.

    Parameters
    ----------
    file
        A TOML file.
    assignments
        The values of `--set`, such as "trend.window=4".
    overrides
        Values by dotted key, such as "trend.bin". A value of None is ignored.
    paper
        Whether to start from `PAPER_SETTINGS` instead of the defaults.
    chain
        Whether to add the rollup "chain", unless a layer defines it.
    environ
        Environment variables, such as STREAMMINER_TREND__WINDOW.

    Raises
    ------
    SettingsError
        If `file` cannot be read, a key is unknown or a value is invalid.

    Examples
    --------
    >>> settings = load_settings(assignments=["trend.window=4"], paper=True, environ={})
    >>> settings.trend.window, settings.trend.max_empty_bins
    (4, 0)
    """
    entries = [
        _SettingEntry(_split_key(key), value, "--paper")
        for key, value in PAPER_SETTINGS.items()
        if paper
    ]
    entries += _read_settings_file(file) if file else ()
    for variable, text in sorted(environ.items()):
        key = variable.removeprefix(ENVIRONMENT_PREFIX)
        if key != variable and ("__" in key or key == "NAME"):
            path = tuple(key.lower().split("__"))
            entries.append(_SettingEntry(path, text, variable, needs_parsing=True))
    for assignment in assignments:
        key, text = split_assignment(assignment)
        entries.append(_SettingEntry(_split_key(key), text, "--set", needs_parsing=True))
    for key, value in overrides.items():
        if value is not None:
            entries.append(_SettingEntry(_split_key(key), value, "", isinstance(value, str)))

    tree: dict[str, Any] = {}
    for entry in entries:
        _merge_entry(tree, entry)
    try:
        settings = msgspec.convert(tree, Settings)
    except msgspec.ValidationError as error:
        raise _create_validation_error(error, tree, entries) from None
    if chain and all(rollup.name != CHAIN_NAME for rollup in settings.rollups):
        rollups = [RollupSettings(name=CHAIN_NAME), *settings.rollups]
        return msgspec.structs.replace(settings, rollups=rollups)
    return settings


def split_assignment(assignment: str) -> tuple[str, str]:
    """Return the key and the value of a `--set`. An error quotes no part of a possible value."""
    if match := _ASSIGNMENT_PATTERN.fullmatch(assignment):
        return match["key"], match["value"]
    known_keys = [key for key in list_setting_keys() if assignment.strip().startswith(key)]
    subject = f"--set {max(known_keys, key=len)}…" if known_keys else "--set"
    raise SettingsError(f"{subject}: write section.key=value, such as trend.window=7")


def _split_key(key: str) -> tuple[str, ...]:
    """Split at the first two dots only: the key of a table setting may contain dots."""
    return tuple(key.strip().split(".", 2))


def _read_settings_file(file: Path) -> list[_SettingEntry]:
    try:
        table = tomllib.loads(Path(file).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read the settings in {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}.") from None
    return [_SettingEntry((key,), value, str(file)) for key, value in table.items()]


def _merge_entry(tree: dict[str, Any], entry: _SettingEntry) -> None:
    """Write `entry` into `tree`. A table is merged key by key, and any other value replaces."""
    setting_type = find_setting_type(entry.path)
    if setting_type is None:
        raise _create_error(entry.origin, describe_unknown_key(".".join(entry.path)))
    value = _parse_text(entry.value, setting_type) if entry.needs_parsing else entry.value
    is_table = isinstance(setting_type, inspect.StructType | inspect.DictType)
    if is_table and isinstance(value, Mapping):
        for key, item in value.items():
            _merge_entry(tree, _SettingEntry((*entry.path, str(key)), item, entry.origin))
        return
    for key in entry.path[:-1]:
        tree = tree.setdefault(key, {})
        if not isinstance(tree, dict):
            raise _create_error(entry.origin, f"{key} must be a table.")
    tree[entry.path[-1]] = value


def _parse_text(text: str, setting_type: inspect.Type) -> Any:
    """Parse `text` as a TOML value if `setting_type` accepts the result, else keep it a string."""
    if isinstance(setting_type, inspect.AnyType):  # A Kafka client option, such as a password.
        return text
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = {"true": True, "false": False}.get(text.lower(), text)
        if re.fullmatch(r"\.\d+", text):
            value = float(text)
    variants = list(iterate_variants(setting_type))
    accepting_types = _SETTING_TYPES_BY_TOML_TYPE.get(type(value), ())
    if any(isinstance(variant, accepting_types) for variant in variants):
        return value
    text = value if isinstance(value, str) else text
    is_list = all(isinstance(variant, inspect.ListType) for variant in variants)
    return [item.strip() for item in text.split(",")] if is_list else text


def _create_validation_error(
    error: msgspec.ValidationError, tree: Mapping[str, Any], entries: Sequence[_SettingEntry]
) -> SettingsError:
    # msgspec chains the ValueError of a `__post_init__`, whose message names the setting.
    if isinstance(error.__cause__, ValueError):
        return SettingsError(f"{error.__cause__}.")
    violation = find_violation(tree)
    if violation is None:
        return SettingsError(f"The settings are invalid: {error}.")
    path = tuple(part for part in violation.path if isinstance(part, str))
    origins = [
        entry.origin for entry in entries if entry.path[: len(path)] == path[: len(entry.path)]
    ]
    return _create_error(origins[-1] if origins else "", violation.message)


def _create_error(origin: str, message: str) -> SettingsError:
    return SettingsError(f"{origin}: {message}" if origin else message)
