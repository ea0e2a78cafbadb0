"""Two single-threaded Dask workers against one, where the search is the main cost."""

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import streamminer
from benchmarks.harness import (
    CACHE_DIRECTORY,
    SHARED_DIRECTORY,
    Measurement,
    is_quick_run,
    measure_median_seconds,
)
from benchmarks.spmf_cases import decompress_shared_file
from tests.support.dask import start_dask_cluster


def run_suite() -> Iterator[Measurement]:
    searches = [
        ("simulated dense baskets", _write_dense_baskets(), 0.05 if is_quick_run() else 0.025)
    ]
    if (
        SHARED_DIRECTORY / "data"
    ).is_dir() and not is_quick_run():  # Result transfer dominates here.
        searches.append(("chess", decompress_shared_file("data/spmf/chess_5periods.txt.gz"), 0.12))
    for name, sales, share in searches:
        options = {"paper": True, "min_share": share}
        expected, seconds = _mine_itemset_hashes(sales, **options), []
        for worker_count in (1, 2):
            with start_dask_cluster(worker_count) as (client, _):
                mine_on_cluster = partial(
                    _mine_itemset_hashes, sales, workers=client.scheduler.address, **options
                )
                if mine_on_cluster() != expected:
                    raise AssertionError("The workers' results differ from those of a local run")
                seconds.append(measure_median_seconds(mine_on_cluster, 3))
        one_worker_seconds, two_workers_seconds = seconds
        yield Measurement(
            f"Two Dask workers against one, one search of {name} with {len(expected):,} results",
            f"{two_workers_seconds:.1f} s against {one_worker_seconds:.1f} s "
            f"({one_worker_seconds / two_workers_seconds:.2f}×)",
        )


def _write_dense_baskets() -> Path:
    """Write baskets that each contain most items, so that the search dominates the run time."""
    rng, path = random.Random(0), CACHE_DIRECTORY / "dense.txt"
    baskets = ([str(item) for item in range(52) if rng.random() < 0.6] for _ in range(600))
    path.write_text(
        "".join(f"{' '.join(basket)}:0:{' '.join('1' * len(basket))}\n" for basket in baskets)
    )
    return path


def _mine_itemset_hashes(sales: Any, **options: Any) -> list[int]:
    return (
        streamminer.mine_onshelf(sales, **options)
        .mining_result.finding_sets[0]
        .table.itemset_hash.tolist()
    )
