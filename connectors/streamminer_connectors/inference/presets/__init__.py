"""Field mappings for the exports and messages of particular POS systems, one per TOML file."""

from collections.abc import Collection
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec

from streamminer.model.errors import SettingsError
from streamminer.model.settings.input import FieldSettings
from streamminer_connectors.tables.column_names import normalise_name

PresetKind = Literal["export", "message"]


class Preset(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The mapping of one vendor's export or message. `name` is its file's stem: vendor-kind."""

    title: str
    kind: PresetKind
    needs: list[str]
    """The preset is detected if all these columns or paths exist."""
    source: str
    """What it was checked against."""
    refuse: str = ""
    """If set, the export is unusable, and this says which export to use."""
    note: str = ""
    fields: dict[str, Any] = {}
    message: dict[str, Any] = {}
    name: str = ""


@cache
def load_presets(kind: PresetKind) -> list[Preset]:
    presets = [
        msgspec.structs.replace(
            msgspec.toml.decode(file.read_bytes(), type=Preset),
            name=file.name.removesuffix(".toml"),
        )
        for file in sorted(files(__package__).iterdir(), key=lambda file: file.name)
        if file.name.endswith(".toml")
    ]
    return [preset for preset in presets if preset.kind == kind]


def find_preset(kind: PresetKind, names: Collection[str], fields: FieldSettings) -> Preset | None:
    """Return the preset that matches the columns or paths `names`, as `fields.preset` allows."""
    if fields.preset is False:
        return None
    allowed = load_presets(kind)
    if fields.preset:
        requested = str(fields.preset).lower()
        allowed = [
            preset for preset in allowed if requested in (preset.name, preset.name.split("-")[0])
        ]
        if not allowed:
            preset_names = ", ".join(preset.name for preset in load_presets(kind))
            raise SettingsError(
                f"fields.preset is {fields.preset!r}; the {kind}s known are {preset_names}."
            )
    present = set(map(normalise_name, names))
    matching = [
        preset for preset in allowed if present.issuperset(map(normalise_name, preset.needs))
    ]
    if fields.item is not None:
        matching = [preset for preset in matching if not preset.refuse]
    if matching:
        return max(matching, key=lambda preset: (not preset.refuse, len(preset.needs)))
    usable = [preset for preset in allowed if not preset.refuse] if fields.preset else []
    return max(
        usable,
        key=lambda preset: len(present & set(map(normalise_name, preset.needs))),
        default=None,
    )
