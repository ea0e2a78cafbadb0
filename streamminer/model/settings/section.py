"""The base class of the settings sections."""

import msgspec

NAME_PATTERN = r"^\w[\w.-]{0,99}$"


class SettingsSection(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the settings file.

    `__post_init__` raises ValueError for an invalid value, with a message that names its setting.
    """
