"""The bins of a stream that lack some of their sales."""

from typing import NamedTuple

from streamminer.mining.tulist import TUList


class PartialBins(NamedTuple):
    """The start times of a stream's incomplete bins."""

    missing: frozenset[int] = frozenset()
    """Bins with far fewer sales than the stream's profile predicts."""
    pending: frozenset[int] = frozenset()
    """Bins whose usual late upload has not arrived yet."""

    def is_complete(self, tulist: TUList) -> bool:
        return tulist.start not in self.missing and tulist.start not in self.pending


ALL_COMPLETE = PartialBins()
