"""The retail calendar: listed promotions and public holidays, by business day.

A day is a number of days since 1970-01-01.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

lazy import holidays

from streamminer.model.errors import SettingsError
from streamminer.model.stream_names import compute_loose_key

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_get_first_day = attrgetter("first_day")


class Promotion(NamedTuple):
    """One row of `calendar.file`."""

    subject: str
    """The item or the category, as it was written."""
    is_category: bool
    first_day: int
    last_day: int
    """Inclusive."""
    name: str = ""
    stream_keys: frozenset[str] = frozenset()
    """`compute_loose_key` of each stream that runs it. Empty stands for every stream."""

    def applies_to(self, stream: str) -> bool:
        return not self.stream_keys or compute_loose_key(stream) in self.stream_keys


class RetailCalendar:
    """An immutable index of promotions and holidays.

    Parameters
    ----------
    category_by_item
        Both sides are values of `compute_loose_key`.
    country
        `calendar.country`. An unknown one raises `SettingsError`.
    """

    def __init__(
        self,
        promotions: Iterable[Promotion] = (),
        category_by_item: Mapping[str, str] = {},
        country: str | None = None,
    ) -> None:
        self.promotions = sorted(dict.fromkeys(promotions), key=_get_first_day)
        self.country = country
        self._category_by_item = category_by_item
        self._by_subject: dict[tuple[bool, str], list[Promotion]] = defaultdict(list)
        for promotion in self.promotions:
            key = promotion.is_category, compute_loose_key(promotion.subject)
            self._by_subject[key].append(promotion)
        self.get_holiday(0)

    def find_promotions(self, stream: str, item: str, name: str) -> Iterator[Promotion]:
        """Yield the promotions in `stream` of the item with the code `item`, or of its category.

        Where categories are mined, `item` is itself a category.
        """
        if not self.promotions:
            return
        key = compute_loose_key(item)
        subjects = (
            (False, key),
            (False, compute_loose_key(name or item)),
            (True, self._category_by_item.get(key, key)),
        )
        for subject in dict.fromkeys(subjects):
            for promotion in self._by_subject.get(subject, ()):
                if promotion.applies_to(stream):
                    yield promotion

    def restrict_to_stores(self, stores: Collection[str]) -> RetailCalendar:
        """Return the calendar of a rollup of `stores`: what at least half of them promote."""
        if not any(promotion.stream_keys for promotion in self.promotions):
            return self
        store_keys = set(map(compute_loose_key, stores))
        running_keys = defaultdict[Promotion, set[str]](set)
        for promotion in self.promotions:
            keys = store_keys & promotion.stream_keys if promotion.stream_keys else store_keys
            running_keys[promotion._replace(stream_keys=frozenset())] |= keys
        promotions = [p for p, keys in running_keys.items() if 2 * len(keys) >= len(store_keys)]
        return RetailCalendar(promotions, self._category_by_item, self.country)

    def list_started(self, first_day: int, last_day: int) -> list[Promotion]:
        """Return the promotions that start from `first_day` to `last_day`, inclusive."""
        start = bisect_left(self.promotions, first_day, key=_get_first_day)
        return self.promotions[start : bisect_right(self.promotions, last_day, key=_get_first_day)]

    def get_holiday(self, day: int) -> str:
        """Return the name of the public holiday on `day`, or ""."""
        if self.country is None:
            return ""
        calendar_date = date.fromordinal(_EPOCH_ORDINAL + day)
        return _load_holidays(self.country, calendar_date.year).get(calendar_date, "")


EMPTY_CALENDAR = RetailCalendar()


@lru_cache(maxsize=64)
def _load_holidays(country: str, year: int) -> dict[date, str]:
    code, _, region = country.strip().upper().partition("-")
    regions_by_code = holidays.list_supported_countries()
    if code not in regions_by_code:
        raise SettingsError(
            f"calendar.country is {country!r}, which has no known holidays. "
            'Write an ISO 3166 code such as "GB", or with a region such as "DE-BY".'
        )
    regions = {name.upper(): name for name in regions_by_code[code]}
    if region and region not in regions:
        raise SettingsError(
            f"calendar.country is {country!r}, but the regions of {code} are "
            f"{', '.join(regions.values()) or 'not listed'}."
        )
    # With no supported language the library uses the machine's, and a replay could differ.
    defaults = holidays.country_holidays(code)
    language = "en_US" if "en_US" in defaults.supported_languages else defaults.default_language
    return dict(holidays.country_holidays(code, regions.get(region), year, language=language))
