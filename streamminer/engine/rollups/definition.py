"""The checks and the choices that the service and `mine` share when they start a rollup."""

from collections import Counter
from collections.abc import Collection, Mapping

from streamminer.engine.rollups.records import MemberIndex
from streamminer.engine.stream_metadata import AmountProfile, StreamMetadata
from streamminer.engine.validation import get_max_absolute_utility
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.settings import Settings
from streamminer.model.settings.rollups import RollupSettings
from streamminer.windowing.calendar import resolve_intervals, uses_integer_times

INTEGER_TIMES_CAUSE = "rollups combine stores by date, and the times are integers"


def check_rollup_settings(settings: Settings) -> None:
    """Raise `SettingsError` unless each rollup's bins can be built from the stores' bins."""
    if settings.rollups and uses_integer_times(settings):
        raise SettingsError(f"Rollups cannot be mined: {INTEGER_TIMES_CAUSE}.")
    for rollup in settings.rollups:
        store_bin, _ = resolve_intervals(settings, has_integer_times=False)
        try:
            rollup_bin, _ = resolve_intervals(
                settings.apply_rollup(rollup), has_integer_times=False
            )
        except SettingsError as error:
            raise SettingsError(f"In the rollup {rollup.name}, {error}") from None
        if not store_bin.is_divisor_of(rollup_bin):
            raise SettingsError(
                f"The bin of the rollup {rollup.name} ({rollup_bin}) must be a whole number of "
                f"the stores' bins (trend.bin is {store_bin}). Change one of them."
            )


def describe_invalid_member(settings: Settings, metadata: StreamMetadata) -> str | None:
    """Return why the store `metadata` cannot be mined beside the rollups, if it cannot."""
    if rollup := settings.find_rollup(metadata.stream):
        return (
            f"the store {metadata.stream!r} has a name that the rollup {rollup.name} uses. "
            "Give the rollup another name"
        )
    return INTEGER_TIMES_CAUSE if settings.rollups and metadata.tick_origin is not None else None


def get_definition(settings: Settings, rollup: RollupSettings) -> list[str | None]:
    """Return `RollupStatus.definition`."""
    intervals = resolve_intervals(settings.apply_rollup(rollup), has_integer_times=False)
    return [rollup.group_by, rollup.item_level, *map(str, intervals)]


def create_metadata(
    stream: str, rollup: RollupSettings, members: Mapping[str, MemberIndex], settings: Settings
) -> StreamMetadata:
    """Return the metadata of a new `stream`. Raise `InputError` if `members` cannot be summed.

    Its zone is that of all its members, or else `time.zone`, which may be unset.
    """
    zones = {member.zone for member in members.values()}
    (measure, _), *_ = Counter(member.measure for member in members.values()).most_common(1)
    currencies = Counter(member.currency for member in members.values() if member.currency)
    metadata = StreamMetadata(
        stream,
        zones.pop() if len(zones) == 1 else settings.time.zone,
        measure,
        rollup=rollup.name,
        members=sorted(members),
        amounts=AmountProfile(currencies.most_common(1)[0][0] if currencies else ""),
    )
    for name, member in members.items():
        if cause := describe_mismatch(metadata, name, member):
            raise InputError(
                f"The rollup {stream!r} cannot be mined: {cause}. Convert the amounts, or give it "
                "a group_by that keeps such stores apart."
            )
    return metadata


def describe_mismatch(rollup: StreamMetadata, name: str, member: MemberIndex) -> str | None:
    """Return why the amounts of the store `name` cannot be added to those of `rollup`, if so."""
    currency = rollup.amounts.currency
    if member.currency and currency and member.currency != currency:
        return f"the store {name!r} sells in {member.currency}, and others in {currency}"
    if member.measure != rollup.measure:
        return f"the store {name!r} is measured by {member.measure}, and others by {rollup.measure}"
    return None


def check_line_count(stream: str, line_count: int, members: Collection[str], limit: int) -> None:
    """Raise `SettingsError` if `line_count` exceeds `limit`, the setting `limits.rollup_lines`."""
    if limit and line_count > limit:
        raise SettingsError(
            f"The rollup {stream!r} is too large for one process: its {len(members):,} stores "
            f"need about {line_count:,} lines in memory, and limits.rollup_lines is {limit:,}. "
            "Divide it with group_by, shorten its horizon or window, or raise the limit on a "
            "machine with enough memory."
        )


def check_absolute_utility(stream: str, absolute_utility: float, settings: Settings) -> None:
    """Raise `InputError` if a sum of the rollup's utilities could overflow."""
    if absolute_utility > get_max_absolute_utility(settings):
        raise InputError(
            f"The amounts of the rollup {stream!r} total too much to sum exactly. Check the "
            "amounts, or give them in a larger unit."
        )
