"""The category of each item, for the silences."""

import msgspec

from streamminer_connectors.inference.pinned_catalogue import PinnedCatalogue


class ItemCategories:
    """The categories in `catalogue.file`."""

    def __init__(self, pinned: PinnedCatalogue) -> None:
        self._mines_categories, catalogue = pinned.settings.by == "category", pinned.catalogue
        self._catalogue = catalogue if catalogue and "category" in catalogue.texts else None

    def get_categories(self, codes: list[str]) -> list[str]:
        """Return the category of each of `codes`, which is empty for an unlisted item."""
        if self._mines_categories:
            return codes
        if self._catalogue is None:
            return []
        categories = self._catalogue.texts["category"]
        return [categories[row] for row in self._catalogue.find_rows(codes)]

    def encode_names(self) -> bytes:
        """Return the categories as a JSON array, or null if the items are categories."""
        names = set(self._catalogue.texts["category"] if self._catalogue else ()) - {""}
        return msgspec.json.encode(None if self._mines_categories else sorted(names))
