"""The cases of the `spmf` suite: the fixed ones of the shared data, and seeded random ones."""

import gzip
import math
import random
import tomllib
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import CACHE_DIRECTORY, SHARED_DIRECTORY

SPMF_DIRECTORY = CACHE_DIRECTORY / "spmf"
CASES_PER_DATA_SET = 2
SKIPPED_CASES = ("foshu-example", "lthui-example", "lthui-mushroom")
"""The papers' examples are too small to time. Two random cases are as slow for SPMF as the last."""


class Case(NamedTuple):
    """One question, as our flags and as SPMF's command."""

    name: str
    miner: str
    sales: Path
    flags: str
    spmf_command: str


def decompress_shared_file(name: str) -> Path:
    """Decompress the shared data file `name` into the cache, and return its path."""
    path = SPMF_DIRECTORY / Path(name).stem
    if not path.exists():
        SPMF_DIRECTORY.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.decompress((SHARED_DIRECTORY / name).read_bytes()))
    return path


def load_fixed_cases() -> list[Case]:
    """Return the shared cases. The first of a case's SPMF commands is its fastest."""
    cases = tomllib.loads((SHARED_DIRECTORY / "cases/cases.toml").read_text())["case"]
    return [
        Case(
            case["name"],
            case["miner"],
            decompress_shared_file(case["file"]),
            case["args"],
            case["spmf"][0],
        )
        for case in cases
        if "spmf" in case and case["name"] not in SKIPPED_CASES
    ]


def draw_random_cases(seed: int) -> list[Case]:
    """Return `CASES_PER_DATA_SET` cases for each miner and data set, and discard no draw.

    A range starts near the fixed case's threshold, or above it where SPMF would take minutes.
    """
    rng = random.Random(seed)
    return [
        draw_case(rng, data_set)
        for draw_case, data_sets in (
            (_draw_foshu_case, ("chess", "mushroom", "retail")),
            (_draw_lthui_case, ("foodmart", "mushroom", "retail")),
        )
        for data_set in data_sets
        for _ in range(CASES_PER_DATA_SET)
    ]


def _draw_foshu_case(rng: random.Random, data_set: str) -> Case:
    """Assign each basket to one of 5 to 50 periods at random, and draw `min_share`."""
    period_count = round(_draw_log_uniform(rng, 5, 50))
    # Below this share, one retail basket reaches it in its period, and so do all its subsets.
    min_retail_share = max(0.002, 0.00016 * period_count)
    share_range = {
        "chess": (0.4, 0.6),
        "mushroom": (0.2, 0.4),
        "retail": (min_retail_share, 2 * min_retail_share),
    }[data_set]
    min_share = float(f"{_draw_log_uniform(rng, *share_range):.3g}")
    name = f"foshu-{data_set}, {period_count} periods, min_share {min_share}"
    baskets = decompress_shared_file(f"data/spmf/{data_set}_5periods.txt.gz").read_text()
    sales = SPMF_DIRECTORY / f"{data_set}_random_{period_count}_{min_share}.txt"
    sales.write_text(
        "".join(
            f"{line.rpartition(':')[0]}:{rng.randrange(period_count)}\n"
            for line in baskets.splitlines()
        )
    )
    return Case(name, "onshelf", sales, f"--paper --min-share {min_share}", f"FOSHU {min_share}")


def _draw_lthui_case(rng: random.Random, data_set: str) -> Case:
    """Draw the length of a bin, a window of 2 or 3 bins, `min_utility` and `min_slope`.

    From 4 bins on, no `trend.max_empty_bins` admits exactly the windows that SPMF admits.
    """
    bin_range = {"foodmart": (5_000, 40_000), "mushroom": (50_000, 150_000)}
    bin_length = round(_draw_log_uniform(rng, *bin_range.get(data_set, (1_000, 20_000))))
    window_size = rng.randint(2, 3)
    window_length = bin_length * window_size
    utility_range = {
        "foodmart": (2_500, 10_000),
        "mushroom": (0.45 * window_length, 0.7 * window_length),
        "retail": (1_500, 5_000),
    }[data_set]
    min_utility = round(_draw_log_uniform(rng, *utility_range))
    min_slope = round(_draw_log_uniform(rng, 1, 100))
    return Case(
        f"lthui-{data_set}, {window_size} bins of {bin_length}, "
        f"min_utility {min_utility}, min_slope {min_slope}",
        "trends",
        decompress_shared_file(f"data/spmf/{data_set}_timestamps.txt.gz"),
        f"--paper --bin {bin_length} --window {window_size} --min-utility {min_utility} "
        f"--min-slope {min_slope} --set trend.max_empty_bins=1",
        f"LTHUI-Miner {min_utility} {window_length} {bin_length} {min_slope} -1 true",
    )


def _draw_log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
