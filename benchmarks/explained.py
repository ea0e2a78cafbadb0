"""Explained changes on the pooled Complete Journey, by 84.51°, through `mine alerts`."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.findings import read_journey_table
from benchmarks.harness import COMMAND, Measurement, is_quick_run, run_timed_process

DEEPER_DISCOUNT, STEADY_DISCOUNT = 0.15, 0.05
"""Changes in the discount's share of the list price, against the days before a rise."""
REFERENCE_DAY_COUNTS = (7, 28)
"""Earlier offers have most of the sales of 28 days, against which a repeated one looks steady."""
SETTINGS = """
[fields]
basket = "basket"
time = "time"
item = "item"
quantity = "quantity"
amount = "amount"
[time]
day_start = "05:00"
[onshelf]
enabled = false
"""
"""The data's times are in UTC, where its days and weeks start at 05:00."""


def load_lines() -> pl.DataFrame:
    time = pl.col("transaction_timestamp")
    lines = read_journey_table("transactions").select(
        "quantity",
        "week",
        time=time,
        day=(time - timedelta(hours=5)).dt.date(),
        basket="basket_id",
        item=pl.col("product_id").cast(pl.String),
        amount="sales_value",
        discount="retail_disc",
    )
    return lines.filter(pl.col("week") <= 12) if is_quick_run() else lines


def load_mailers(lines: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each week in which a product that has sales was in any store's mailer."""
    weeks = lines.group_by("week").agg(start=pl.col("day").min(), end=pl.col("day").max())
    return (
        read_journey_table("promotions")
        .filter(pl.col("mailer_location") != "0")
        .select("week", item=pl.col("product_id"))
        .unique()
        .with_columns(pl.col("item").cast(pl.String))
        .join(lines.select("item").unique(), on="item")
        .join(weeks, on="week")
        .select("item", "start", "end", name=pl.format("mailer {}", "week"))
    )


def mine_alerts(directory: Path, *assignments: str) -> list[dict]:
    options = [part for assignment in assignments for part in ("--set", assignment)]
    output_path = directory / "alerts.jsonl"
    command = [COMMAND, "mine", "alerts", directory / "sales.parquet", "-c", directory / "c.toml"]
    run_timed_process([*command, *options, "-o", output_path])
    return [json.loads(line) for line in output_path.read_text().splitlines()]


def compute_discount_change(alert: dict, item_lines: pl.DataFrame, day_count: int) -> float | None:
    """Return how much deeper the discount is since the onset, or None with no earlier sales."""
    onset, raised = _get_onset(alert), date.fromisoformat(alert["raised"][:10])
    shares = []
    for start, end in ((onset - timedelta(day_count), onset), (onset, raised)):
        lines = item_lines.filter(pl.col("day").is_between(start, end, "left"))
        if not (list_value := lines["discount"].sum() + lines["amount"].sum()):
            return None
        shares.append(lines["discount"].sum() / list_value)
    return shares[1] - shares[0]


def describe_labels(
    alerts: list[dict], lines: pl.DataFrame, day_count: int
) -> Iterator[Measurement]:
    rises = [alert for alert in alerts if alert["kind"] == "rising"]
    rises = [alert for alert in rises if alert["evidence"]["cause"] == "volume"]
    changes = [
        compute_discount_change(
            alert, lines.filter(pl.col("item").is_in(alert["items"])), day_count
        )
        for alert in rises
    ]
    for label, is_selected in (
        ("a discount 15 points deeper", lambda change: change >= DEEPER_DISCOUNT),
        ("a steady discount (within 5 points)", lambda change: abs(change) < STEADY_DISCOUNT),
    ):
        flags = [
            alert["evidence"]["explained_by"] is not None
            for alert, change in zip(rises, changes, strict=True)
            if change is not None and is_selected(change)
        ]
        result = f"{sum(flags)} of {len(flags)} ({sum(flags) / max(len(flags), 1):.0%})"
        yield Measurement(
            f"No calendar: labelled rises with {label}, against {day_count} days", result
        )


def describe_alerts(label: str, alerts: list[dict]) -> Iterator[Measurement]:
    reasons = Counter(alert["evidence"].get("explained_by") for alert in alerts)
    unexplained = [alert for alert in alerts if not alert["evidence"].get("explained_by")]
    causes = Counter(alert["evidence"]["cause"] for alert in unexplained)
    del reasons[None]
    yield Measurement(
        f"{label}: alerts for people",
        f"{len(unexplained)} of {len(alerts)} ({_format_counts(causes)}); "
        f"explained: {_format_counts(reasons)}",
    )
    delays = [
        [_get_delay_days(alert) for alert in group if alert["kind"] in ("rising", "falling")]
        for group in (alerts, unexplained)
    ]
    late_share = sum(delay >= 6 for delay in delays[0]) / len(delays[0])
    yield Measurement(
        f"{label}: median days from onset to alert",
        f"{median(delays[0]):g}, and {late_share:.0%} take six or more; "
        f"{median(delays[1]):g} for the unexplained",
    )


def run_suite() -> Iterator[Measurement]:
    lines = load_lines()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        lines.drop("day", "week", "discount").write_parquet(directory / "sales.parquet")
        load_mailers(lines).write_csv(directory / "mailers.csv")
        (directory / "c.toml").write_text(SETTINGS)
        alerts = mine_alerts(directory)
        for day_count in REFERENCE_DAY_COUNTS:
            yield from describe_labels(alerts, lines, day_count)
        yield from describe_alerts("No calendar", alerts)
        assignments = f"calendar.file={directory / 'mailers.csv'}", "calendar.country=US"
        yield from describe_alerts("Mailers and US holidays", mine_alerts(directory, *assignments))


def _get_onset(alert: dict) -> date:
    return date.fromisoformat(alert["evidence"]["since"][:10])


def _get_delay_days(alert: dict) -> int:
    return (date.fromisoformat(alert["raised"][:10]) - _get_onset(alert)).days


def _format_counts(counts: Counter) -> str:
    return ", ".join(f"{key} {count}" for key, count in counts.most_common())
