"""Replay past sales under several settings, and suggest the ones to run with."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from statistics import median, median_low
from typing import Any

import msgspec
from msgspec.structs import replace

from streamminer.alerts.stockout.builder import is_same_day_stockout
from streamminer.api.input_summary import InputSummary
from streamminer.api.inputs import get_input_paths, make_settings, read_sales
from streamminer.api.keyboard_interrupt import run_cancellable
from streamminer.api.pipeline import ProgressCallback, check_has_times, replay_sales
from streamminer.engine import Engine
from streamminer.engine.rollups.thin_stores import MIN_BASKETS_PER_BIN
from streamminer.mining.cancellation import CancellationToken
from streamminer.model.batch import TICK
from streamminer.model.errors import InputError, SettingsError
from streamminer.model.events import Event
from streamminer.model.promotions import RetailCalendar
from streamminer.model.read_result import ReadResult
from streamminer.model.settings import Settings
from streamminer.output.table import TableColumn, render_text_table
from streamminer.windowing.calendar import uses_integer_times
from streamminer_connectors.sources.files import load_retail_calendar

SettingChanges = dict[str, Any]

MIN_FINDINGS, MAX_FINDINGS = 5, 500
MAX_RAISED_SHARE = 0.25
MAX_ALERTS = 5
_WEEKLY_BINS: SettingChanges = {"trend.bin": "1w", "trend.window": 4}
_THRESHOLD_FACTORS = (0.25, 0.5, 2, 4)
_CHANGE_QUANTILES = (0.5, 0.8)
_SECTIONS = (
    "fields",
    "catalogue",
    "calendar",
    "stores",
    "time",
    "trend",
    "onshelf",
    "findings",
    "limits",
    "alerts",
)
"""The sections that affect findings. The others may hold secrets, and are never printed."""


@dataclass
class MinerStatistics:
    """One miner's counts in a trial. Each list has a value per window or period of every stream."""

    open: list[int] = field(default_factory=list)
    alerts: list[int] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)
    raised: int = 0
    """The number of windows or periods in which a limit raised the threshold."""

    def compute_penalty(self) -> float:
        """Return the factor by which the findings or raised thresholds are out of range, or 1."""
        if not self.open:
            return float("inf")
        median_count = max(median(self.open), 0.5)
        raised_factor = self.raised / len(self.open) / MAX_RAISED_SHARE
        return max(MIN_FINDINGS / median_count, median_count / MAX_FINDINGS, raised_factor, 1)


@dataclass
class Trial:
    """One replay of the sales, under changed settings."""

    changes: SettingChanges
    """The differences from the configured settings."""
    tried: SettingChanges
    """The differences from the last adopted trial."""
    trends: MinerStatistics = field(default_factory=MinerStatistics)
    onshelf: MinerStatistics = field(default_factory=MinerStatistics)
    baskets: list[int] = field(default_factory=list)
    bins: Counter[str] = field(default_factory=Counter)
    """The number of closed bins, by stream."""
    utility_changes: list[float] = field(default_factory=list)
    """For each rising or falling alert, the change in utility per bin."""
    adopted: bool = False

    def add_events(self, events: Sequence[Event]) -> None:
        """Count the `events` of one `BinCloseResult`."""
        raised = [event.data for event in events if event.kind == "alert.raised"]
        raised = [data for data in raised if not is_same_day_stockout(data)]
        trend_evidence = [data["evidence"] for data in raised if data["kind"] != "onshelf"]
        self.utility_changes += [
            abs(evidence["utility_a_bin"] - evidence["usual_utility_a_bin"])
            for evidence in trend_evidence
        ]
        alerts = {"trends": len(trend_evidence), "onshelf": len(raised) - len(trend_evidence)}
        for data in (event.data for event in events if event.kind == "window.closed"):
            self.bins[data["stream"]] += 1
            self.baskets.append(data["baskets"])
            thresholds = data["thresholds"]
            for statistics, key, name in (
                (self.trends, "min_utility", "trends"),
                (self.onshelf, "min_share", "onshelf"),
            ):
                if thresholds[key] is not None:
                    statistics.thresholds.append(thresholds[key])
                    statistics.open.append(data["counts"][name])
                    statistics.alerts.append(alerts[name])
                    statistics.raised += thresholds["raised"]


@dataclass
class Tuning:
    """The trials and the suggested settings. Printing it shows both."""

    trials: list[Trial]
    changes: SettingChanges
    reasons: list[str]
    settings: Settings
    """The configured settings, with `changes` applied."""

    def toml(self) -> str:
        """Return a settings file with the thresholds and every non-default mining setting."""
        values, defaults = msgspec.to_builtins(self.settings), msgspec.to_builtins(Settings())
        values["onshelf"]["min_share"] = self.settings.onshelf.effective_min_share
        threshold_keys = ("bin", "window", "min_utility", "min_slope", "min_share", "min_change")
        tables = {
            section: {
                key: value
                for key, value in values[section].items()
                if value is not None and (key in threshold_keys or value != defaults[section][key])
            }
            for section in _SECTIONS
        }
        rollups = [
            {key: value for key, value in rollup.items() if value is not None}
            for rollup in values["rollups"]
        ]
        sections = {**tables, "rollups": rollups}
        text = msgspec.toml.encode({name: table for name, table in sections.items() if table})
        return "".join(f"# {reason}\n" for reason in self.reasons) + "\n" + text.decode()

    def table(self, width: int | None = None) -> str:
        """Return a table of each trial's findings and alerts per stream, in `width` columns."""
        parts = []
        for miner, title, interval_noun, sections in (
            ("trends", "Trends", "window", ("trend.", "alerts.")),
            ("onshelf", "On-shelf", "period", ("onshelf.", "trend.bin")),
        ):
            titles = (
                title,
                "Open",
                "Most",
                "Limited",
                "Alerts",
                f"A {interval_noun}",
                "Most alerts",
            )
            rows = [
                dict(zip(titles, _format_cells(trial, statistics), strict=True))
                for trial in self.trials
                if (statistics := getattr(trial, miner)).open
                and (not trial.tried or any(key.startswith(sections) for key in trial.tried))
            ]
            columns = [
                TableColumn(name, itemgetter(name), "words" if name == title else "number")
                for name in titles
            ]
            if rows:
                parts.append("\n".join(render_text_table(columns, rows, width=width)))
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return f"{self.table()}\n\n{self.toml()}"


def tune(sales: Any, **options: Any) -> Tuning:
    """Replay past sales under several settings, and suggest the ones to run with.

    Parameters
    ----------
    sales, options
        As for `mine_alerts`.

    Returns
    -------
    The trials and the suggestion, with `table()`, `toml()`, `settings` and `trials`.

    Examples
    --------
    >>> from streamminer.demo.shop import simulate
    >>> tuning = tune(simulate(days=21, baskets=60).frame())
    >>> "[trend]" in tuning.toml()
    True
    """
    settings = make_settings(options)
    read_results = read_sales(sales, settings)
    return suggest_settings(
        read_results, settings, InputSummary.from_read_results(read_results, get_input_paths(sales))
    )


def suggest_settings(
    read_results: Sequence[ReadResult],
    settings: Settings,
    summary: InputSummary,
    progress: ProgressCallback | None = None,
) -> Tuning:
    """Choose the bin first, then each threshold and `alerts.min_change` in turn."""
    check_has_times(read_results)
    if not uses_integer_times(settings) and any(
        TICK in result.batch.zone[:1] for result in read_results
    ):
        raise SettingsError("The times are integers. Say how many make a bin, as in --bin 1000.")
    return run_cancellable(
        lambda token: _Tuner(read_results, settings, summary, progress, token).run_trials()
    )


@dataclass
class _Tuner:
    read_results: Sequence[ReadResult]
    settings: Settings
    input_summary: InputSummary
    progress: ProgressCallback | None
    cancellation_token: CancellationToken
    trials: list[Trial] = field(default_factory=list)
    changes: SettingChanges = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)

    @cached_property
    def _retail_calendar(self) -> RetailCalendar:
        return load_retail_calendar(self.settings)

    def run_trials(self) -> Tuning:
        best, trend = self._run_trial({}), self.settings.trend
        if not (best.trends if trend.enabled else best.onshelf).open:
            requirement = (
                f"a window needs {trend.window} bins" if trend.enabled else "no period is whole"
            )
            raise InputError(
                f"There are too few sales to tune on: {requirement}, and they fill "
                f"{max(best.bins.values(), default=0)} of {trend.bin}. "
                "Give a month or more, or a shorter --bin."
            )
        best = self._tune_bin(best)
        best = self._tune_threshold(best, "trends", "trend.min_utility")
        best = self._tune_min_change(best)
        self._tune_threshold(best, "onshelf", "onshelf.min_share")
        reasons = self.reasons or ["These settings suit the sales as they are."]
        return Tuning(
            self.trials, self.changes, reasons, _apply_changes(self.settings, self.changes)
        )

    def _tune_bin(self, baseline: Trial) -> Trial:
        is_daily = self.settings.trend.bin == "1d" and self.settings.onshelf.period is None
        if (
            not baseline.trends.open
            or not is_daily
            or (baskets := median(baseline.baskets)) >= MIN_BASKETS_PER_BIN
        ):
            return baseline
        weekly = self._run_trial(_WEEKLY_BINS)
        if not weekly.trends.open:
            return baseline
        return self._adopt_trial(
            weekly, f"Bins are weeks, as baskets a day are only about {baskets:g}."
        )

    def _tune_threshold(self, best: Trial, miner: str, key: str) -> Trial:
        statistics: MinerStatistics = getattr(best, miner)
        settings = self.settings
        filter_name = settings.trend_filter if miner == "trends" else settings.onshelf_filter
        # The filter decides the number of findings, and a numeric threshold would turn it off.
        if not statistics.open or filter_name == "significant":
            return best
        levels = _round_levels(
            median_low(statistics.thresholds) * factor for factor in _THRESHOLD_FACTORS
        )
        trials = [self._run_trial({key: level}) for level in levels]
        # Do not suggest a threshold that the limits often raise.
        max_raised_count = max(statistics.raised - 1, MAX_RAISED_SHARE * len(statistics.open))
        trials = [trial for trial in trials if getattr(trial, miner).raised <= max_raised_count]
        selected = min([best, *trials], key=lambda trial: getattr(trial, miner).compute_penalty())
        old_count, new_count = (median(getattr(trial, miner).open) for trial in (best, selected))
        # One min_utility cannot suit several streams, though a share can.
        if selected is not best and (miner == "onshelf" or len(best.bins) == 1):
            reason = (
                f"With this {key}, about {new_count:,.0f} findings are open, not {old_count:,.0f}."
            )
            return self._adopt_trial(selected, reason)
        if new_count < 1:
            self.reasons.append(f"No {key} tried gives a readable number of findings.")
        return best

    def _tune_min_change(self, best: Trial) -> Trial:
        if not best.utility_changes:
            return best
        utility_changes = sorted(best.utility_changes)
        levels = _round_levels(
            utility_changes[int(len(utility_changes) * quantile)] for quantile in _CHANGE_QUANTILES
        )
        trials = [self._run_trial({"alerts.min_change": level}) for level in levels]
        acceptable = (
            trial for trial in (best, *trials) if median(trial.trends.alerts) <= MAX_ALERTS
        )
        if (selected := next(acceptable, best)) is best:
            return best
        return self._adopt_trial(
            selected, f"alerts.min_change keeps most windows to {MAX_ALERTS} alerts."
        )

    def _adopt_trial(self, trial: Trial, reason: str) -> Trial:
        trial.adopted, self.changes = True, trial.changes
        self.reasons.append(reason)
        return trial

    def _run_trial(self, tried: SettingChanges) -> Trial:
        """Replay the sales with `tried` on top of the adopted changes."""
        trial, settings = Trial(self.changes | tried, tried), self.settings
        # Trends and their alerts do not depend on the on-shelf miner, so it is disabled.
        if tried.keys() & {"trend.min_utility", "alerts.min_change"}:
            settings = _apply_changes(settings, {"onshelf.enabled": False})
        # Rejected rows are the same each time, and are counted once.
        summary = None if self.trials else self.input_summary
        settings = replace(settings, rollups=[])  # Only the stores are tuned.
        engine = Engine(
            _apply_changes(settings, trial.changes),
            cancellation_token=self.cancellation_token,
            retail_calendar=self._retail_calendar,
        )
        for result in replay_sales(engine, self.read_results, summary):
            trial.add_events(result.events)
        self.trials.append(trial)
        if self.progress:
            self.progress(
                len(self.trials), 2 + 2 * len(_THRESHOLD_FACTORS) + len(_CHANGE_QUANTILES)
            )
        return trial


def _round_levels(levels: Iterable[float]) -> list[float]:
    """Return the distinct non-zero `levels`, rounded to two significant digits."""
    return sorted({float(f"{level:.2g}") for level in levels} - {0})


def _apply_changes(settings: Settings, changes: SettingChanges) -> Settings:
    for key, value in changes.items():
        section, name = key.split(".")
        settings = replace(
            settings, **{section: replace(getattr(settings, section), **{name: value})}
        )
    return settings


def _format_cells(trial: Trial, statistics: MinerStatistics) -> list[str]:
    label = ", ".join(
        f"{key} = {value:,.12g}" if isinstance(value, float) else f"{key} = {value}"
        for key, value in trial.tried.items()
    )
    counts = (median(statistics.open), max(statistics.open))
    alerts = (sum(statistics.alerts), median(statistics.alerts), max(statistics.alerts))
    return [
        (label or "as given") + " (adopted)" * trial.adopted,
        *(f"{count:,.0f}" for count in counts),
        f"{statistics.raised / len(statistics.open):.0%}",
        *(f"{count:,.0f}" for count in alerts),
    ]
