"""A `ReadResult` as plain Python values, for assertions."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np

from streamminer.cli.input_statistics import compute_input_statistics
from streamminer.model.settings.load import load_settings
from streamminer_connectors.sources.files import read_files, read_frame

SECTIONS = ("catalogue", "source")


def make_input_settings(**overrides):
    """Return settings in which each keyword is a key of `[fields]`, or one of `SECTIONS`."""
    keys = {key if key in SECTIONS else f"fields.{key}": value for key, value in overrides.items()}
    return load_settings(overrides=keys, environ={})


class ReadSummary:
    def __init__(self, read_results, settings):
        self.read_result = read_results[0]
        self.report = compute_input_statistics(read_results, settings)
        self.fields = self.read_result.fields
        self.notes = " ".join(self.report["notes"])
        self.rejected = [(row.source_index, row.cause) for row in self.read_result.rejections]
        batch = self.batch = self.read_result.batch
        entries = np.repeat(np.arange(len(batch)), np.diff(batch.offsets)).tolist()
        ids = self.read_result.get_source_columns().ids
        self.ids = [ids[entry] for entry in entries]
        self.line_numbers = batch.source_index[entries].tolist()
        self.items = [batch.items[code] for code in batch.item]
        self.names = [batch.names[code] for code in batch.item]
        self.streams = [batch.streams[code] for code in batch.stream[entries]]
        self.quantities = [Decimal(units) / 10_000 for units in batch.quantity.tolist()]
        self.exact_utilities = [Decimal(units) / 10_000 for units in batch.utility.tolist()]
        self.utilities = [float(utility) for utility in self.exact_utilities]
        self.times = [
            datetime(1970, 1, 1) + timedelta(microseconds=time)
            for time in batch.time[entries].tolist()
        ]

    @classmethod
    def from_files(cls, paths, **overrides):
        settings = make_input_settings(**overrides)
        return cls(read_files(paths, settings), settings)

    @classmethod
    def from_frame(cls, frame, **overrides):
        settings = make_input_settings(**overrides)
        return cls([read_frame(frame, settings)], settings)

    @property
    def lines(self):
        return list(
            zip(
                self.ids, self.times, self.items, self.quantities, self.exact_utilities, strict=True
            )
        )

    @property
    def totals(self):
        return self.report["baskets"], self.report["lines"], self.report["utility"]
