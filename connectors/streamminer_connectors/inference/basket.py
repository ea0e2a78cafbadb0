"""Inference of `fields.basket` and `fields.stream`."""

from functools import cached_property

import numpy as np

from streamminer.model.arrays import Floats, Ints
from streamminer.model.settings.time import DAY, HOUR
from streamminer_connectors.inference.mapping_builder import MappingBuilder, MappingProblem
from streamminer_connectors.inference.partitions import (
    count_groups,
    find_successive_rows,
    is_same_partition,
    label_rows,
    measure_contiguity,
    measure_dependence,
)
from streamminer_connectors.inference.scoring import ColumnCheck, create_rank_check, select_column
from streamminer_connectors.inference.value_profile import ValueProfile
from streamminer_connectors.tables.column_names import get_role, has_word
from streamminer_connectors.tables.row_errors import quote_text
from streamminer_connectors.tables.table import list_parts

_MAX_BASKET_DURATION = 2 * HOUR
_MIN_PAIR_COUNT = 3


class BasketChecks:
    """Checks of a candidate basket id, given the time and the stream in the mapping."""

    def __init__(self, builder: MappingBuilder, profile: ValueProfile) -> None:
        self._mapping, self._profile = builder.mapping, profile

    @cached_property
    def times(self) -> Floats:
        """Per line, the time of the nearest line at or above it that has one."""
        times = self._profile.parse_times(self._mapping.get("time"))
        source_rows = np.maximum.accumulate(np.where(np.isnan(times), 0, np.arange(len(times))))
        return np.nan_to_num(times[source_rows])

    def label_baskets(self, *names: str) -> Ints:
        """Return each line's basket, if `names` were its id. A blank id continues the one above."""
        profile = self._profile
        parts = [*list_parts(self._mapping.get("stream")), *names]
        labels = label_rows(self.times // DAY, *map(profile.get_codes, parts))
        is_filled = profile.get_filled_rows(names[-1])
        source_rows = np.maximum.accumulate(np.where(is_filled, np.arange(len(labels)), 0))
        return label_rows(labels[source_rows])

    def is_complete(self, name: str) -> bool:
        """Return whether the rows that have a time have an id."""
        time_parts = list_parts(self._mapping.get("time")) or [name]
        is_filled = self._profile.get_filled_rows(name)
        is_timed = self._profile.get_filled_rows(time_parts[0])
        return bool((is_timed & ~is_filled).sum() <= 0.05 * is_timed.sum())

    def has_one_time(self, *names: str) -> bool:
        """Return whether each basket is short. An id that is reused must have adjacent rows."""
        baskets = self.label_baskets(*names)
        first_rows = np.unique(baskets, return_index=True)[1]
        durations = np.abs(self.times - self.times[first_rows][baskets])
        is_reused = count_groups(baskets) > 1.1 * count_groups(*map(self._profile.get_codes, names))
        is_short = (durations <= _MAX_BASKET_DURATION).mean() > 0.9
        return bool(is_short and (not is_reused or measure_contiguity(baskets) > 0.9))

    def has_several_times(self) -> bool:
        """Return whether the sample has too many different times to be one basket."""
        return count_groups(self.times) >= 3 and bool(np.ptp(self.times) > _MAX_BASKET_DURATION)

    def has_several_lines(self, *names: str) -> bool:
        return count_groups(self.label_baskets(*names)) < len(self.times)

    def measure_time_agreement(self, *names: str) -> float:
        return measure_dependence(self.label_baskets(*names), self.times)


def label_mapped_baskets(builder: MappingBuilder, profile: ValueProfile) -> Ints:
    """Return the basket of each line of the sample, under the mapping so far."""
    if profile.sample.is_nested:
        return profile.sample.entry_of_line
    if id_parts := list_parts(builder.mapping.get("basket")):
        return BasketChecks(builder, profile).label_baskets(*id_parts)
    return np.arange(profile.sample.line_count)


def infer_stream(builder: MappingBuilder) -> None:
    profile, names = builder.profile, builder.list_candidates("stream")
    if profile is None or not names:
        builder.set_field("stream", next(iter(names), None))
        return
    basket = next(
        reversed(list_parts(builder.mapping.get("basket"))),
        builder.get_best_candidate("basket"),
    )

    def is_constant_in_basket(name: str) -> bool:
        if basket is None:
            return True
        times = BasketChecks(builder, profile).times
        baskets = label_rows(times, profile.get_codes(basket))
        # With dates alone, two stores' receipts of one number look like one receipt.
        item = (
            builder.get_column_name("item")
            or builder.get_best_candidate("item")
            or builder.get_best_candidate("product")
        )
        follows_item = item and profile.is_constant_within(item, name)
        if len(find_successive_rows(baskets)[0]) < _MIN_PAIR_COUNT:
            return True
        is_testable = (times % DAY).any() or follows_item
        return not is_testable or measure_dependence(baskets, profile.get_codes(name)) > 0.9

    def is_equivalent(first: str, second: str) -> bool:
        return is_same_partition(profile.get_codes(first), profile.get_codes(second))

    stores = [name for name in names if not has_word(name, "site") or has_word(name, "outlet")]
    for name in list(names):
        if name not in stores and not is_constant_in_basket(name):
            names.remove(name)
            builder.notes.append(f"{quote_text(name)} varies within a basket, so it is no store.")
    checks: list[ColumnCheck] = [
        lambda name: profile.get_filled_rows(name).mean() > 0.9,
        lambda name: profile.count_distinct(name) > 1,
        lambda name: any(is_equivalent(name, store) for store in stores),
        is_constant_in_basket,
        create_rank_check(builder),
    ]
    builder.set_field("stream", select_column(builder, "stream", names, checks, is_equivalent))


def infer_basket(builder: MappingBuilder) -> None:
    profile, is_nested = builder.profile, builder.table.is_nested
    names, generic_ids = builder.list_candidates("basket"), builder.list_candidates("id")
    top_level_ids = [name for name in generic_ids if is_nested and name.lower() in ("id", "uuid")]
    if is_nested:
        names = top_level_ids + names or generic_ids
    elif profile:
        # A column named "Sale" or "Bill" may be an amount.
        roles = builder.roles
        names = [
            candidate
            for candidate in names
            if roles[candidate].rank < 2 or not profile.has_fractions(candidate)
        ]
        if all(profile.count_distinct(name) == 1 for name in names):
            names += filter(profile.has_duplicates, generic_ids)
    # Each POS terminal numbers its own receipts.
    terminal_columns = [] if is_nested else builder.list_candidates("till")[:1]
    name = next(iter(names), None)
    if profile and names and builder.table.line_count:
        name = _select_basket(builder, profile, names, terminal_columns)
    if name:
        builder.set_field("basket", [*terminal_columns, name] if terminal_columns else name)
    elif not is_nested:
        _report_missing_basket(builder, generic_ids)


def _select_basket(
    builder: MappingBuilder, profile: ValueProfile, names: list[str], terminal_columns: list[str]
) -> str | None:
    basket_checks, is_nested = BasketChecks(builder, profile), builder.table.is_nested

    def is_varied(name: str) -> bool:
        return count_groups(profile.get_codes(name)[profile.get_filled_rows(name)]) > 1

    def is_equivalent(first: str, second: str) -> bool:
        labels = (basket_checks.label_baskets(*terminal_columns, name) for name in (first, second))
        return is_same_partition(*labels)

    checks: list[ColumnCheck] = [
        lambda name: not profile.has_precision_loss(name),
        basket_checks.is_complete,
        is_varied,
        lambda name: basket_checks.has_one_time(*terminal_columns, name),
        lambda name: is_nested or basket_checks.has_several_lines(*terminal_columns, name),
        lambda name: basket_checks.measure_time_agreement(*terminal_columns, name) > 0.9,
        lambda name: builder.roles[name].rank < 2,
    ]
    name = select_column(builder, "basket", names, checks, is_equivalent)
    if name is None or profile.has_precision_loss(name):
        return name
    merges_rows = basket_checks.has_several_lines(*terminal_columns, name)
    if merges_rows and not is_varied(name) and basket_checks.has_several_times():
        message = (
            f"{quote_text(name)} is the same on all rows, which have different times, so it is "
        )
        builder.problems.append(
            MappingProblem(
                message + "no basket id; set fields.basket", "basket", has_instruction=True
            )
        )
    elif builder.is_unset("stream"):
        _check_for_unnamed_store(builder, profile, basket_checks, [*terminal_columns, name])
    return name


def _check_for_unnamed_store(
    builder: MappingBuilder,
    profile: ValueProfile,
    basket_checks: BasketChecks,
    id_parts: list[str],
) -> None:
    """Report a column that separates the different sales that have one id on one day."""
    if basket_checks.measure_time_agreement(*id_parts) > 0.9:
        return
    time_count = count_groups(basket_checks.label_baskets(*id_parts), basket_checks.times)
    for name in builder.list_unclassified_columns():
        if (
            profile.count_distinct(name) <= time_count / 2
            and basket_checks.has_several_lines(name, *id_parts)
            and basket_checks.measure_time_agreement(name, *id_parts) > 0.98
        ):
            message = (
                f"rows with one {quote_text(id_parts[-1])} have different times unless "
                f"{quote_text(name)} is also the same; set fields.stream to it if it is the store, "
                "add it to fields.basket if it is the till, or set fields.stream to false"
            )
            builder.problems.append(MappingProblem(message, "stream", name, has_instruction=True))
            return
    if not basket_checks.has_one_time(*id_parts) and not builder.table.is_nested:
        builder.notes.append(
            f"Rows with one {quote_text(id_parts[-1])} have different times. Those of one day are "
            "read as one basket; check fields.basket and fields.stream."
        )


def _report_missing_basket(builder: MappingBuilder, generic_ids: list[str]) -> None:
    message = "no column looks like the id of a receipt or an order"
    suggestion = next(iter(builder.list_candidates("customer") + generic_ids), None)
    if suggestion and get_role(suggestion) == "customer":
        message += " (one customer's purchases of a day can stand for one)"
    builder.problems.append(MappingProblem(message, "basket", suggestion))
