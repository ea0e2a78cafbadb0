"""The stored record of a stream's incomplete bins and late uploads."""

import msgspec

from streamminer.model.stored_names import use_stored_names


class LateDay(msgspec.Struct, array_like=True):
    """A business day whose bins received a material upload after they had closed."""

    closed_until: int
    """The end of the newest closed bin when the upload arrived."""
    delay: int
    """`closed_until` minus the end of the day's first amended bin."""
    share: float
    """The upload's fraction of the baskets of the amended bins."""


class PendingBin(msgspec.Struct, array_like=True):
    """A closed bin that awaits the stream's usual late upload."""

    deadline: int
    """The wait ends when a bin closes that ends at or after this time."""
    required_baskets: int
    """With fewer baskets at the `deadline`, the bin has missing sales."""


class CompletenessState(
    msgspec.Struct, omit_defaults=True, rename=use_stored_names("completeness")
):
    """`missing` and `pending` are keyed by bin start, and `late_days` by day number."""

    missing: dict[int, int] = {}
    """The basket count at which each bin with missing sales becomes complete."""
    pending: dict[int, PendingBin] = {}
    late_days: dict[int, LateDay] = {}
