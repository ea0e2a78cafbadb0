"""Convert the arguments of the Python API to `Settings` and `ReadResult` objects."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamminer.model.errors import InputError, SettingsError
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.model.settings.load import load_settings
from streamminer_connectors.sources import files

_SECTIONS = ("trend", "onshelf", "findings", "limits", "time")
"""The sections whose settings may be given by their own names, such as `window=7`."""


def make_settings(options: Mapping[str, Any], miner: str = "trend") -> Settings:
    """Return the settings for the keyword arguments `options`. A value of None is ignored.

    A keyword is `config` (a TOML file), `paper`, `chain`, a section with a dict, or a key of one
    of `_SECTIONS`. `min_utility` is in two sections, and means that of `miner`.
    """
    arguments = {
        name: _to_toml_value(value) for name, value in options.items() if value is not None
    }
    config, paper = arguments.pop("config", None), arguments.pop("paper", False)
    chain = arguments.pop("chain", False)
    check_boolean("paper", paper)
    check_boolean("chain", chain)
    if not isinstance(config, str | None):
        raise SettingsError("config must be the path of a TOML file. Give settings as keywords.")
    if "catalogue" in arguments:
        arguments["catalogue"] = _to_catalogue_section(arguments["catalogue"])
    for section in ("stores", "calendar"):
        if isinstance(arguments.get(section), str):
            arguments[section] = {"file": arguments[section]}
    defaults = Settings()
    setting_paths = {
        name: f"{section}.{name}"
        for section in (*_SECTIONS, miner)
        for name in getattr(defaults, section).__struct_fields__
        if name != "enabled"
    }
    for name in arguments.keys() - setting_paths.keys() - set(Settings.__struct_fields__):
        from difflib import get_close_matches

        matches = get_close_matches(
            name, [*setting_paths, *Settings.__struct_fields__, "config", "paper", "chain"], 1
        )
        hint = "".join(f" Did you mean {match}?" for match in matches)
        raise SettingsError(f"There is no setting called {name}.{hint}")
    if isinstance(arguments.get("findings"), dict):
        del setting_paths["findings"]  # A number is `limits.findings`, and a dict is the section.
    sections_first = sorted(arguments, key=setting_paths.__contains__)
    flags = {setting_paths.get(name, name): arguments[name] for name in sections_first}
    return load_settings(
        Path(config) if config else None, overrides=flags, paper=paper, chain=chain
    )


def check_boolean(name: str, value: object) -> None:
    """Raise `SettingsError` unless `value` is a boolean or None. The string "no" would be true."""
    if _to_toml_value(value) not in (True, False, None):
        raise SettingsError(f"{name} is {value!r}; it must be True or False.")


def get_input_paths(sales: Any) -> list[Path]:
    """Return the paths in `sales`, which are none for a frame."""
    parts = sales if isinstance(sales, list | tuple) else [sales]
    return [Path(part).expanduser() for part in parts if isinstance(part, str | os.PathLike)]


def read_sales(sales: Any, settings: Settings) -> list[ReadResult]:
    """Read a path, a list of paths, or a pandas or polars frame."""
    if type(sales).__name__ == "LazyFrame":
        sales = sales.collect()
    if hasattr(sales, "columns"):
        return [files.read_frame(sales, settings)]
    parts = sales if isinstance(sales, list | tuple) else [sales]
    if not parts or len(get_input_paths(parts)) < len(parts):
        raise InputError(
            "Give the sales as a path, a list of paths, or a pandas or polars DataFrame. "
            "For baskets one at a time there is StreamMiner."
        )
    for url in parts:
        if isinstance(url, str) and "://" in url:
            raise InputError(
                f"Only files can be mined here, and {url.partition('://')[0]}:// is not one. "
                "For a topic, use `streamminer run`."
            )
    return files.read_files(get_input_paths(parts), settings)


def _to_catalogue_section(argument: Any) -> Any:
    """Return the `[catalogue]` section for `argument`, which is a dict or the path of its file."""
    section = argument if isinstance(argument, dict) else {"file": argument}
    if not isinstance(section.get("file", ""), str):
        raise SettingsError(
            'The catalogue must be a file, as in catalogue="costs.csv". If you have a frame, save '
            "it as CSV or Parquet, or join its costs to the sales as a column named cost."
        )
    return section


def _to_toml_value(value: Any) -> Any:
    """Convert numpy values, tuples and paths in `value` to the types that TOML has."""
    if isinstance(value, Mapping):
        return {key: _to_toml_value(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple):
        return [*map(_to_toml_value, value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if type(value).__module__ == "numpy" else value
