"""Mine whole files for `mine trends` and `mine onshelf`, with the service's miners."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from streamminer.batch.binning import BatchBinner
from streamminer.engine.closed_bins import group_into_periods
from streamminer.engine.finding_set import FindingSet
from streamminer.engine.itemset_query import BinSnapshot
from streamminer.mining.cancellation import CancellationToken
from streamminer.mining.filters import (
    NO_ONSHELF_FILTER,
    NO_TREND_FILTER,
    OnshelfFilter,
    TrendFilter,
)
from streamminer.mining.onshelf.foshu import OnshelfMiner, mine_top_onshelf
from streamminer.mining.onshelf.hysteresis import compute_final_findings
from streamminer.mining.partial_bins import ALL_COMPLETE, PartialBins
from streamminer.mining.python_lock import hold_python_lock
from streamminer.mining.result_tables import (
    OnshelfTable,
    TrendTable,
    argsort_by_score,
    concat_tables,
    take_rows,
)
from streamminer.mining.search.parallel import SearchExecutor, execute_on_threads, get_core_count
from streamminer.mining.search.queries import ThresholdSetting
from streamminer.mining.search.strategies import WorkLimitExceededError
from streamminer.mining.trends.lthui import TrendMiner, mine_top_trends, select_top_trends
from streamminer.mining.tulist import Period, TUList
from streamminer.model.arrays import Hashes
from streamminer.model.batch import Measure, Rejection
from streamminer.model.errors import SettingsError
from streamminer.model.money import to_currency_units
from streamminer.model.option_message import OptionMessage, OptionReference
from streamminer.model.read_result import ReadResult
from streamminer.model.rollup_tables import NO_TABLES, RollupTables
from streamminer.model.settings import Settings
from streamminer.model.settings.miners import FilterName
from streamminer.significance import create_onshelf_filter, create_trend_filter
from streamminer.windowing.cancellations import describe_unmatched
from streamminer.windowing.watermark import ProcessingTime

type MinerKind = Literal["trends", "onshelf"]


class MiningJob(NamedTuple):
    """The mining of one stream. It can be pickled, to run in another process."""

    kind: MinerKind
    bins: Sequence[TUList]
    periods: Sequence[Period]
    keys: Hashes
    settings: Settings
    top: int | None
    partial_bins: PartialBins = ALL_COMPLETE
    trend_filter: TrendFilter = NO_TREND_FILTER
    onshelf_filter: OnshelfFilter = NO_ONSHELF_FILTER

    @property
    def all_bins(self) -> list[TUList]:
        return [*self.bins, *(tulist for period in self.periods for tulist in period.bins)]


class JobResult(NamedTuple):
    table: TrendTable | OnshelfTable
    thresholds: dict[str, float]
    """The thresholds of the last window or horizon."""
    is_threshold_raised: bool = False


type JobRunner = Callable[[Sequence[MiningJob]], Iterable[JobResult]]


class MiningResult(NamedTuple):
    finding_sets: list[FindingSet]
    """One for each stream: the stores in the order of their names, and then the rollups."""
    rejections: list[tuple[str, Rejection]]
    notes: list[str]
    measure: Measure
    thresholds: dict[str, dict[str, float]]
    """By stream, the thresholds of its last window or horizon."""
    currencies: dict[str, str]
    filter_name: FilterName


def mine_files(
    kind: MinerKind,
    read_results: Sequence[ReadResult],
    settings: Settings,
    now: ProcessingTime,
    *,
    flush: bool = False,
    top: int | None = None,
    cancellation_token: CancellationToken | None = None,
    progress: Callable[[float, int], None] | None = None,
    job_runner: JobRunner | None = None,
    tables: RollupTables = NO_TABLES,
) -> MiningResult:
    """Mine `read_results`. A basket in a later file replaces the same basket in an earlier one.

    Parameters
    ----------
    flush
        Whether to count each stream's last bin. On-shelf mining always does.
    top
        The number of best findings to find in each stream, in place of thresholds. With an
        explicit `findings.filter`, they are the best of those that the filter reports.
    progress
        Called with the number of streams done, which may be fractional, and their total.
    job_runner
        Runs the jobs in place of this process's threads, such as on a Dask cluster.
    """
    settings = _select_miner(kind, settings)
    if top and settings.findings.filter == "auto":
        settings = replace(settings, findings=replace(settings.findings, filter="none"))
    binner = BatchBinner(read_results, settings, now, tables)
    has_integer_times = any(
        metadata.tick_origin is not None for metadata in binner.metadata_by_stream.values()
    )
    if has_integer_times and kind == "trends" and not str(settings.trend.bin).isdigit():
        name, option = read_results[0].name, OptionReference("bin", 1000)
        template = t"{name} has integer times. Say how many make a bin, as in {option}."
        raise SettingsError(OptionMessage.from_template(template))
    snapshots = dict(binner.iterate_snapshots(flush=flush or kind == "onshelf"))
    jobs = [
        _create_job(kind, snapshot, settings.get_stream_settings(stream), top)
        for stream, snapshot in snapshots.items()
    ]
    local_runner = partial(
        _run_jobs_locally,
        cancellation_token=cancellation_token or CancellationToken(),
        progress=progress,
    )
    results = _run_within_budget(jobs, job_runner or local_runner)
    result_by_stream = dict(zip(snapshots, results, strict=True))

    notes = [describe_unmatched(binner.unmatched_count)] if binner.unmatched_count else []
    if raised_streams := [
        stream for stream, result in result_by_stream.items() if result.is_threshold_raised
    ]:
        scope = (
            f" in {len(raised_streams):,} of {len(results):,} streams" if len(results) > 1 else ""
        )
        notes.append(
            f'The "auto" thresholds were raised{scope} to stay within limits.work and '
            "limits.findings. The findings are exact at the raised thresholds."
        )
    finding_sets = [
        _create_finding_set(stream, result_by_stream[stream].table, snapshot)
        for stream, snapshot in snapshots.items()
    ]
    return MiningResult(
        finding_sets,
        binner.rejections,
        notes,
        read_results[0].batch.measure if read_results else "utility",
        {stream: result.thresholds for stream, result in result_by_stream.items()},
        {stream: binner.metadata_by_stream[stream].amounts.currency for stream in snapshots},
        settings.trend_filter if kind == "trends" else settings.onshelf_filter,
    )


def run_job(
    job: MiningJob,
    cancellation_token: CancellationToken,
    progress: Callable[[float], None] = lambda _: None,
    executor: SearchExecutor = execute_on_threads,
) -> JobResult:
    """Mine one stream. `progress` receives the fraction done; `executor` runs fixed searches."""
    token, settings = cancellation_token, job.settings
    if not job.top or job.trend_filter.name != "none" or job.onshelf_filter.name != "none":
        mine_stream = _mine_trends if job.kind == "trends" else _mine_onshelf
        return mine_stream(job, token, progress, executor)
    table = (
        mine_top_trends(job.bins, job.keys, settings.trend, settings.limits, job.top, token)
        if job.kind == "trends"
        else mine_top_onshelf(
            job.periods, job.keys, settings.onshelf, settings.limits, job.top, token
        )
    )
    return JobResult(table, {})


def apply_threshold(settings: Settings, threshold: ThresholdSetting) -> Settings:
    """Return `settings` with the key that `threshold` names set to its value."""
    section, key, value = threshold
    return replace(settings, **{section: replace(getattr(settings, section), **{key: value})})


def _select_miner(kind: MinerKind, settings: Settings) -> Settings:
    """Return `settings` with only the miner `kind` enabled, and an unlimited horizon."""
    is_trends = kind == "trends"
    return replace(
        settings,
        trend=replace(settings.trend, enabled=is_trends),
        onshelf=replace(settings.onshelf, enabled=not is_trends, horizon=0),
        rollups=[replace(rollup, horizon=None) for rollup in settings.rollups],
    )


def _create_job(
    kind: MinerKind, snapshot: BinSnapshot, settings: Settings, top: int | None
) -> MiningJob:
    if kind == "trends":
        trend_filter = create_trend_filter(settings, snapshot.calendar)
        keys, partial_bins = snapshot.items.keys, snapshot.partial_bins
        return MiningJob(kind, snapshot.bins, (), keys, settings, top, partial_bins, trend_filter)
    periods = group_into_periods(snapshot.bins, snapshot.calendar.periods)
    job = MiningJob(kind, (), periods, snapshot.items.keys, settings, top)
    return job._replace(onshelf_filter=create_onshelf_filter(settings))


def _create_finding_set(
    stream: str, table: TrendTable | OnshelfTable, snapshot: BinSnapshot
) -> FindingSet:
    items = snapshot.items
    return FindingSet(stream, table, items.texts, items.names, snapshot.calendar, snapshot)


def _run_jobs_locally(
    jobs: Sequence[MiningJob],
    cancellation_token: CancellationToken,
    progress: Callable[[float, int], None] | None,
) -> Iterator[JobResult]:
    fractions_done, python_lock = [0.0] * len(jobs), threading.Lock()

    def run_indexed_job(index: int) -> JobResult:
        def report_progress(fraction: float) -> None:
            fractions_done[index] = fraction
            if progress:
                progress(sum(fractions_done), len(jobs))

        with hold_python_lock(python_lock):
            result = run_job(jobs[index], cancellation_token, report_progress)
        report_progress(1)
        return result

    if len(jobs) < 2:
        yield from map(run_indexed_job, range(len(jobs)))
        return
    with ThreadPoolExecutor(
        jobs[0].settings.limits.threads or get_core_count(), "stream"
    ) as executor:
        yield from executor.map(run_indexed_job, range(len(jobs)))


def _run_within_budget(jobs: Sequence[MiningJob], job_runner: JobRunner) -> list[JobResult]:
    """Return the results, or raise an error that names a threshold at which every job finishes."""
    last_error = None
    while True:
        try:
            results = list(job_runner(jobs))
        except WorkLimitExceededError as error:
            last_error = error
            jobs = [
                job._replace(settings=apply_threshold(job.settings, error.setting)) for job in jobs
            ]
            continue
        if last_error:
            raise last_error
        return results


def _mine_trends(
    job: MiningJob,
    cancellation_token: CancellationToken,
    progress: Callable[[float], None],
    executor: SearchExecutor,
) -> JobResult:
    miner = TrendMiner(
        job.settings.trend,
        job.settings.limits,
        finding_filter=job.trend_filter,
        strict=True,
        cancellation_token=cancellation_token,
        executor=executor,
    )
    miner.partial_bins = job.partial_bins
    update = miner.process_bins(job.bins, len(job.bins), job.keys, progress, is_final=True)
    amounts = {"min_utility": update.min_utility, "min_slope": update.min_slope}
    thresholds = {
        name: to_currency_units(amount) for name, amount in amounts.items() if amount is not None
    }
    table = concat_tables([update.ended, miner.open_findings])
    if job.top:
        table = select_top_trends(table, job.top)
    return JobResult(table, thresholds, update.is_threshold_raised)


def _mine_onshelf(
    job: MiningJob,
    cancellation_token: CancellationToken,
    progress: Callable[[float], None],
    executor: SearchExecutor,
) -> JobResult:
    onshelf, limits = job.settings.onshelf, job.settings.limits
    is_automatic = onshelf.effective_min_share == "auto"
    if is_automatic and job.onshelf_filter.name == "none":
        update = compute_final_findings(
            job.periods, job.keys, onshelf, limits, cancellation_token, progress
        )
        table = update.entered
    else:
        miner = OnshelfMiner(
            onshelf,
            limits,
            finding_filter=job.onshelf_filter,
            strict=not is_automatic,
            cancellation_token=cancellation_token,
            executor=executor,
        )
        # Open findings keep their thresholds and are not tested again, so every period is closed.
        if is_automatic or job.onshelf_filter.name == "significant":
            for period_count in range(1, len(job.periods)):
                miner.process_horizon(job.periods[:period_count], job.keys)
                progress(period_count / len(job.periods))
        update, table = miner.process_horizon(job.periods, job.keys), miner.open_findings
    if job.top:
        table = take_rows(table, argsort_by_score(table.share, table.itemset_hash)[: job.top])
    thresholds = {} if update.min_share is None else {"min_share": update.min_share}
    if update.min_utility is not None:
        thresholds["min_utility"] = to_currency_units(update.min_utility)
    return JobResult(table, thresholds, update.is_threshold_raised)
