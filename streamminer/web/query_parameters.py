"""The query parameters of each route. Their bounds limit the size of every response."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamminer.model.limits import MAX_TEXT_LENGTH
from streamminer.web.alert_groups import AlertGroup

MAX_PAGE_ROWS = 200
MAX_LOOKUP_ITEMS = 100

BoundedText = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH, pattern=r"^[^\x00]*$")]
NonNegativeInteger = Annotated[int, Meta(ge=0, le=2**62)]
ItemCodes = Annotated[list[BoundedText], Meta(min_length=1, max_length=MAX_LOOKUP_ITEMS)]
PageLimit = Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)]


class QueryParameters(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A parsed query string. An unknown parameter is an error, so no filter is silently ignored."""


class StreamParameters(QueryParameters, frozen=True, kw_only=True):
    stream: BoundedText | None = None


class PageParameters(StreamParameters, frozen=True, kw_only=True):
    q: Annotated[str, Meta(max_length=200)] = ""
    sort: str | None = None
    order: Literal["asc", "desc"] | None = None
    offset: NonNegativeInteger = 0
    limit: PageLimit = 50


class FindingParameters(PageParameters, frozen=True, kw_only=True):
    repeats: bool = True


class AlertParameters(FindingParameters, frozen=True, kw_only=True):
    group: AlertGroup | None = None
    members: bool = False


class StreamListParameters(PageParameters, frozen=True, kw_only=True):
    only: Literal["stores", "rollups", "silent"] | None = None


class StoreComparisonParameters(PageParameters, frozen=True, kw_only=True):
    item: ItemCodes


class ItemsetParameters(StreamParameters, frozen=True, kw_only=True):
    item: ItemCodes


class DeadLetterParameters(QueryParameters, frozen=True, kw_only=True):
    before: NonNegativeInteger | None = None
    limit: PageLimit = 50


class SilenceParameters(QueryParameters, frozen=True, kw_only=True):
    expired: bool = False
    offset: NonNegativeInteger = 0
    limit: PageLimit = 50


class EventParameters(StreamParameters, frozen=True, kw_only=True):
    after: NonNegativeInteger | None = None
    type: Annotated[list[Annotated[str, Meta(max_length=50)]], Meta(max_length=20)] = []


def parse_query_parameters[Asked: QueryParameters](
    request: Request, parameter_type: type[Asked], **overrides: str
) -> Asked:
    """Parse the query string of `request`. Raise status 400 for an invalid parameter."""
    query = request.query_params
    values = {key: query.getlist(key) if key in ("item", "type") else query[key] for key in query}
    try:
        return msgspec.convert(values | overrides, parameter_type, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"Invalid query string: {error}.") from None
