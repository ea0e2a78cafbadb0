"""Inference of `fields.item` and `fields.name`."""

from functools import cache

import numpy as np

from streamminer.model.arrays import Ints
from streamminer_connectors.inference.basket import label_mapped_baskets
from streamminer_connectors.inference.mapping_builder import MappingBuilder, MappingProblem
from streamminer_connectors.inference.partitions import (
    count_groups,
    find_successive_rows,
    is_same_partition,
    measure_dependence,
)
from streamminer_connectors.inference.scoring import ColumnCheck, create_rank_check, select_column
from streamminer_connectors.inference.value_profile import ValueProfile
from streamminer_connectors.tables import identifiers
from streamminer_connectors.tables.column_names import (
    fold_text,
    get_pattern,
    has_word,
    normalise_name,
)
from streamminer_connectors.tables.row_errors import quote_text

_ROLE_SCORES = {"item": 3, "code": 2, "product": 1}
_MIN_ROW_COUNT = 20
"""In fewer rows, a true item code may well never repeat."""


def infer_item(builder: MappingBuilder) -> None:
    profile, table = builder.profile, builder.table
    codes = builder.list_candidates("item") + builder.list_candidates("code")
    if table.is_nested or table.rows.is_from_messages:
        codes.sort(key=lambda name: (_get_role(builder, name) != "item", _may_be_line_id(name)))
    names = list(dict.fromkeys(codes + builder.list_candidates("product") + _list_names(builder)))
    code = next(iter(names), None)
    if profile and names and table.line_count:
        code = _select_item(builder, profile, names)
    code = code or builder.get_column_name("name")
    if code is None and table.is_nested:
        code = table.find_column("id", per_line=True)
        code = None if code in table.basket_names else code
    code = code or _find_unnamed_item(builder)
    if code is None:
        message = "no column looks like an item, so this may be a summary with no item lines"
        builder.problems.append(MappingProblem(message, "item"))
        return
    if profile and code in names and code not in codes:
        code = _find_id_of_renamed_items(builder, profile, code) or code
    name = builder.get_column_name("name")
    name = name or next(
        (candidate for candidate in _list_names(builder) if candidate != code), None
    )
    builder.set_field("name", name)
    if name and name != code and (not profile or _needs_name(builder, code, name)):
        code = f"{code} | {name}"
    builder.set_field("item", code)


def infer_name(builder: MappingBuilder) -> None:
    """Infer the display name. If the item is "code | name", that is its second alternative."""
    table = builder.table
    parts = table.split_alternatives(builder.get_column_name("item") or "")[1:]
    fallbacks = filter(None, (table.find_column(part, per_line=True) for part in parts))
    names = [name for name in fallbacks if _get_role(builder, name) in ("name", "product")]
    builder.set_field("name", next(iter(names + _list_names(builder)), None))


def _get_role(builder: MappingBuilder, name: str) -> str:
    return builder.roles[name].role if name in builder.roles else ""


def _may_be_line_id(name: str) -> bool:
    """Return whether some systems use `name` for the line itself, as Magento does item_id."""
    return bool(get_pattern("line_or_item").fullmatch(normalise_name(name.rpartition(".")[2])))


def _list_names(builder: MappingBuilder) -> list[str]:
    names = builder.list_candidates("name")
    specific = [name for name in names if not builder.roles[name].rank]
    names = specific + builder.list_candidates("product") + names[len(specific) :]
    if builder.profile and len(names) > 1:  # "Item" may only number a receipt's lines.
        get_column = builder.profile.get_column
        names.sort(key=lambda name: not get_column(name).values.str.contains(r"\p{L}").any())
    return names


def _select_item(builder: MappingBuilder, profile: ValueProfile, names: list[str]) -> str | None:
    titles = _list_names(builder)

    @cache
    def get_baskets() -> Ints:
        return label_mapped_baskets(builder, profile)

    @cache
    def measure_uniqueness(name: str) -> float:
        """Return 1 if no value is in two baskets, and less as values repeat across baskets."""
        rows = profile.get_filled_rows(name)
        codes = profile.get_codes(name)[rows]
        return count_groups(codes) / count_groups(codes, get_baskets()[rows]) if rows.any() else 1

    def repeats_across_baskets(name: str) -> bool:
        if measure_uniqueness(name) <= 0.95 or profile.get_filled_rows(name).mean() < 0.5:
            return True
        lowest = min(map(measure_uniqueness, names))
        if _may_be_line_id(name) or _get_role(builder, name) == "code":
            return lowest > 0.9 * measure_uniqueness(name)
        return lowest >= 0.5 or len(get_baskets()) < _MIN_ROW_COUNT

    def is_line_number(name: str) -> bool:
        numbers = profile.get_numbers(name)
        earlier, later = find_successive_rows(get_baskets())
        steps, starts = numbers[later] - numbers[earlier], np.delete(numbers, later)
        is_counting = len(steps) and (steps == np.median(steps)).mean() > 0.9
        return bool(is_counting and (starts == np.median(steps)).mean() > 0.9)

    def has_stable_title(name: str) -> bool:
        title = next((candidate for candidate in titles if candidate != name), name)
        rows = profile.get_filled_rows(name)
        return (
            measure_dependence(profile.get_codes(name)[rows], profile.get_codes(title)[rows]) > 0.7
        )

    def is_plausible(name: str) -> bool:
        if _may_be_line_id(name) and is_line_number(name):
            return False
        is_generic_code = _get_role(builder, name) == "code"
        return repeats_across_baskets(name) and (not is_generic_code or has_stable_title(name))

    def score_title(name: str) -> float:
        """Titles are alternative labels and not competing ids, so they never tie."""
        role = _get_role(builder, name)
        if role == "product":
            return (
                profile.count_distinct(name)
                - (normalise_name(name) == "item") / 2
                - names.index(name) / 1e4
            )
        return -names.index(name) if role == "name" else 0

    def score_completeness(name: str) -> float:
        fill_rate = profile.get_filled_rows(name).mean()
        return int(fill_rate > 0.5) + int(fill_rate > 0.95)

    def is_equivalent(first: str, second: str) -> bool:
        rows = profile.get_filled_rows(first) & profile.get_filled_rows(second)
        return is_same_partition(profile.get_codes(first)[rows], profile.get_codes(second)[rows])

    checks: list[ColumnCheck] = [
        is_plausible,
        lambda name: name not in titles and score_completeness(name) == 2,
        lambda name: _ROLE_SCORES.get(_get_role(builder, name), 0),
        score_title,
        lambda name: not profile.has_precision_loss(name),
        score_completeness,
        lambda name: profile.count_distinct(name) > 1,
        has_stable_title,
        create_rank_check(builder),
    ]
    return select_column(builder, "item", names, checks, is_equivalent)


def _find_id_of_renamed_items(
    builder: MappingBuilder, profile: ValueProfile, title: str
) -> str | None:
    """Return an id column of unknown name under which each title replaces a similar one."""
    titles = profile.get_column(title).deduplicate_values()
    for name in builder.list_unclassified_columns():
        if not has_word(name, "id") or not profile.get_filled_rows(name).all():
            continue
        codes = profile.get_codes(name)
        earlier, later = find_successive_rows(codes)
        is_renamed = titles.codes[earlier] != titles.codes[later]
        # A replaced title does not come back, as the titles of a category or a supplier do.
        if not 0 < is_renamed.sum() == count_groups(titles.codes) - count_groups(codes):
            continue
        word_sets = (
            [set(fold_text(titles.get_text(row)).split()) for row in rows]
            for rows in zip(earlier[is_renamed].tolist(), later[is_renamed].tolist(), strict=True)
        )
        baskets = label_mapped_baskets(builder, profile)
        if (
            profile.count_distinct(name) > 1
            and (baskets[earlier] != baskets[later])[is_renamed].all()
            and all(len(old & new) > min(len(old), len(new)) / 2 for old, new in word_sets)
        ):
            reason = f"it stays when {quote_text(title)} is edited"
            note = f"{quote_text(name)} is read as the item: {reason}."
            builder.notes.append(note)
            return name
    return None


def _find_unnamed_item(builder: MappingBuilder) -> str | None:
    """Return the column that determines the price, or else the category."""
    profile, get_best_candidate = builder.profile, builder.get_best_candidate
    if profile is None:
        return None
    if (
        price := builder.get_column_name("price")
        or get_best_candidate("price")
        or get_best_candidate("price_or_amount")
    ):
        for name in builder.list_unclassified_columns():
            if not profile.is_blank(name) and profile.is_constant_within(name, price):
                note = f"{quote_text(name)} is read as the item: each has one {quote_text(price)}."
                builder.notes.append(note)
                return name
    if category := get_best_candidate("category"):
        builder.notes.append(f"No column names the item, so {quote_text(category)} stands for it.")
    return category


def _needs_name(builder: MappingBuilder, code: str, name: str) -> bool:
    table = builder.table
    codes = identifiers.clean_identifiers(table.get_column(code))
    is_lossy = identifiers.find_precision_loss(codes)
    has_no_code = codes.find_rows((codes.values == "").to_numpy() | is_lossy)
    if (
        has_no_code is None
        or not (table.get_column(name).take(has_no_code).drop_unused_values().values != "").any()
    ):
        return False
    reason = "has been rounded by a spreadsheet" if is_lossy.any() else "is empty"
    builder.notes.append(
        f"Where {quote_text(code)} {reason}, the item is known by {quote_text(name)}."
    )
    return True
