"""The settings of a run with the files that they name, and which of them a reload may change."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from streamminer.model.errors import SettingsError
from streamminer.model.promotions import RetailCalendar
from streamminer.model.rollup_tables import RollupTables
from streamminer.model.settings import Settings
from streamminer.runtime.item_categories import ItemCategories
from streamminer_connectors.inference.pinned_catalogue import PinnedCatalogue
from streamminer_connectors.sources.files import (
    load_retail_calendar,
    load_rollup_tables,
    read_table_file,
)

RELOADABLE_KEYS = (
    *("trend.min_utility", "trend.min_slope", "trend.direction", "trend.max_empty_bins"),
    *("onshelf.min_share", "onshelf.min_utility", "findings.*", "limits.*", "alerts.*"),
    *("catalogue.file", "catalogue.columns", "catalogue.exclude", "calendar.*", "subscribers"),
)


class Configuration(NamedTuple):
    """Every file has been read, so a later change to one has no effect until a reload."""

    settings: Settings
    catalogue: PinnedCatalogue
    categories: ItemCategories
    retail_calendar: RetailCalendar
    rollup_tables: RollupTables


class ReloadResult(NamedTuple):
    """The dotted keys of the settings that differ. It has no values, which may be secrets."""

    applied_keys: list[str]
    ignored_keys: list[str]


def load_configuration(settings: Settings) -> Configuration:
    catalogue = PinnedCatalogue(settings.catalogue, read_table_file)
    return Configuration(
        settings,
        catalogue,
        ItemCategories(catalogue),
        load_retail_calendar(settings),
        load_rollup_tables(settings),
    )


def reload_configuration(
    current: Configuration, requested: Settings
) -> tuple[Configuration, ReloadResult]:
    """Return `current` with the reloadable values of `requested`, and its files read again.

    Raise `SettingsError` or `InputError` if the result is invalid.
    """
    settings, result = current.settings, ReloadResult([], [])
    section_changes: dict[str, Any] = {}
    try:
        for section_name, values in _iterate_changes(settings, requested):
            keys = {name: f"{section_name}.{name}".lstrip(".") for name in values}
            applied = {name: values[name] for name, key in keys.items() if _is_reloadable(key)}
            for name, key in keys.items():
                (result.applied_keys if name in applied else result.ignored_keys).append(key)
            if section_name:
                applied = {section_name: replace(getattr(settings, section_name), **applied)}
            section_changes |= applied
        settings = replace(settings, **section_changes)
    except ValueError as error:
        raise SettingsError(
            f"{error}, because {', '.join(result.ignored_keys)} cannot be reloaded."
        ) from None
    configuration = load_configuration(settings)
    _check_catalogue_fields(current.catalogue, configuration.catalogue)
    return configuration, result


def _is_reloadable(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in RELOADABLE_KEYS)


def _iterate_changes(old: Settings, new: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the new values of each changed section. The root's name is empty."""
    for name, value in _get_changed_fields(old, new).items():
        if isinstance(value, Struct):
            yield name, _get_changed_fields(getattr(old, name), value)
        else:
            yield "", {name: value}


def _get_changed_fields(old: Struct, new: Struct) -> dict[str, Any]:
    names = new.__struct_fields__
    return {name: getattr(new, name) for name in names if getattr(old, name) != getattr(new, name)}


def _check_catalogue_fields(old: PinnedCatalogue, new: PinnedCatalogue) -> None:
    """Refuse a catalogue that gains or loses a column on which the feed's mapping depends."""

    def list_mapped_fields(pinned: PinnedCatalogue) -> list[str]:
        names = {"cost", "price", "profit"} | {"category"}.intersection([pinned.settings.by])
        return sorted(names.intersection(pinned.catalogue.columns if pinned.catalogue else ()))

    old_fields, new_fields = list_mapped_fields(old), list_mapped_fields(new)
    if old_fields != new_fields:
        raise SettingsError(
            f"The catalogue gave {' and '.join(old_fields) or 'no amount'}, and now gives "
            f"{' and '.join(new_fields) or 'no amount'}. The feed's mapping depends on those "
            "columns, so a reload cannot change them."
        )
