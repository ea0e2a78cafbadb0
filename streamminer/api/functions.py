"""`mine_trends`, `mine_onshelf` and `mine_alerts`: the `mine` command as functions."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

from streamminer.api.diagnostics import translate_error_options
from streamminer.api.input_summary import InputSummary
from streamminer.api.inputs import get_input_paths, make_settings, read_sales
from streamminer.api.pipeline import replay_alerts, run_mining
from streamminer.api.results import AlertResults, FindingResults, Results
from streamminer.model.settings.miners import FilterSetting

Auto = Literal["auto"]


def mine_trends(
    sales: Any,
    *,
    bin: str | int | None = None,
    window: int | None = None,
    min_utility: float | Auto | None = None,
    min_slope: float | Auto | None = None,
    direction: Literal["rising", "falling", "both"] | None = None,
    filter: FilterSetting | None = None,
    fields: Mapping[str, Any] | None = None,
    flush: bool = False,
    top: int | None = None,
    workers: str | None = None,
    **options: Any,
) -> FindingResults:
    """Find the itemsets whose utility rose or fell, by LTHUI-Miner.

    Parameters
    ----------
    sales
        A path, a list of paths, or a pandas or polars frame with a row for each line sold.
    bin, window
        The length of a bin, and the number of bins in a window. The defaults are "1d" and 7.
    min_utility, min_slope
        The minimum utility in a window, and the minimum rise or fall per bin. Both default to
        "auto".
    direction
        The direction of the trends to report. The default is "both".
    filter
        Which trends to report: "none" for all that reach the thresholds, "closed" or "significant".
        The default, "auto", is "significant" unless a threshold, `top` or `paper` is given.
    fields
        The columns that are not inferred, such as `{"item": "sku"}`.
    flush
        Whether to count the last bin, although the sales may stop before its end.
    top
        The number of best trends to find in each stream, in place of thresholds.
    workers
        The address of a Dask scheduler to distribute the search over.
    options
        `paper=True`, `config="settings.toml"`, any other key of `[trend]`, `[limits]` or `[time]`,
        such as `max_size=2`, or a whole section as a dict.

    Returns
    -------
    One dict for each trend, by stream and best first.

    References
    ----------
    Fournier-Viger, Yang, Lin and Frnda, "Mining Locally Trending High Utility Itemsets", PAKDD
    2020.

    Examples
    --------
    >>> from streamminer.demo.shop import simulate
    >>> sales = simulate(days=30).frame()
    >>> trends = mine_trends(sales, direction="rising", min_utility=400, min_slope=15)
    >>> ["Strawberries", "Double cream"] in [trend["names"] for trend in trends]
    True
    """
    named_options = {
        "bin": bin,
        "window": window,
        "min_utility": min_utility,
        "min_slope": min_slope,
        "filter": filter,
    }
    settings = make_settings({**named_options, "direction": direction, "fields": fields, **options})
    with translate_error_options():
        read_results = read_sales(sales, settings)
        input_summary = InputSummary.from_read_results(read_results, get_input_paths(sales))
        results = run_mining(
            "trends", read_results, settings, input_summary, flush=flush, top=top, workers=workers
        )
    _warn_of_rejections(results)
    return results


def mine_onshelf(
    sales: Any,
    *,
    period: str | int | None = None,
    min_share: float | Auto | None = None,
    min_utility: float | None = None,
    filter: FilterSetting | None = None,
    fields: Mapping[str, Any] | None = None,
    top: int | None = None,
    workers: str | None = None,
    **options: Any,
) -> FindingResults:
    """Find the itemsets that earned most while on the shelf, by FOSHU.

    Parameters
    ----------
    period
        The length of a period. An itemset is on the shelf in the periods in which it sold. The
        default is "1w".
    min_share
        The minimum share of those periods' utility, as 0.01 for 1%. The default is "auto".
    min_utility
        The minimum utility. Given without `min_share`, it replaces the share test.
    sales, filter, fields, top, workers, options
        As for `mine_trends`.

    Returns
    -------
    One dict for each itemset, by stream and best first.

    References
    ----------
    Fournier-Viger and Zida, "FOSHU: Faster On-Shelf High Utility Itemset Mining", SAC 2015.

    Examples
    --------
    >>> from streamminer.demo.shop import simulate
    >>> itemsets = mine_onshelf(simulate(days=14).frame(), top=3)
    >>> len(itemsets), itemsets.measure
    (3, 'profit')
    """
    named_options = {"period": period, "min_share": min_share, "min_utility": min_utility}
    settings = make_settings(
        {**named_options, "filter": filter, "fields": fields, **options}, "onshelf"
    )
    with translate_error_options():
        read_results = read_sales(sales, settings)
        input_summary = InputSummary.from_read_results(read_results, get_input_paths(sales))
        results = run_mining(
            "onshelf", read_results, settings, input_summary, top=top, workers=workers
        )
    _warn_of_rejections(results)
    return results


def mine_alerts(
    sales: Any, *, flush: bool = False, top: int | None = None, **options: Any
) -> AlertResults:
    """Replay `sales` through the service's engine, and return the alerts that it raises.

    Parameters
    ----------
    top
        The number of newest alerts to keep.
    sales, flush, options
        As for `mine_trends` and `mine_onshelf`.

    Returns
    -------
    One dict for each alert, oldest first. `resolved` and `outcome` are None while it is open.

    Examples
    --------
    >>> from streamminer.demo.shop import simulate
    >>> alerts = mine_alerts(simulate(days=42).frame())
    >>> ["Avocados"] in [alert["names"] for alert in alerts]
    True
    """
    settings = make_settings(options)
    with translate_error_options():
        read_results = read_sales(sales, settings)
        alerts = replay_alerts(
            read_results,
            settings,
            InputSummary.from_read_results(read_results, get_input_paths(sales)),
            flush=flush,
            top=top,
        )
    _warn_of_rejections(alerts)
    return alerts


def _warn_of_rejections(results: Results) -> None:
    if results.account.rejected:
        warnings.warn(results.account.describe_rejections(), stacklevel=3)
