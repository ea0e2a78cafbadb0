"""Loading ten million CSV lines, compared with polars' `read_csv`, and other file formats."""

import gzip
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from benchmarks.harness import CACHE_DIRECTORY, Measurement, is_quick_run, measure_median_seconds
from streamminer.demo.shop import simulate
from streamminer.model.settings import Settings
from streamminer_connectors.sources.files import read_files

STORE_COUNT = 10


def simulate_sales(line_count: int) -> pl.DataFrame:
    """Return `line_count` simulated lines of several stores, in time order."""
    lines_per_day = simulate(stores=STORE_COUNT, days=1, baskets=2_000).frame().height
    frame = simulate(
        stores=STORE_COUNT, days=int(1.3 * line_count / lines_per_day) + 1, baskets=2_000
    ).frame()
    assert frame.height >= line_count
    return frame.head(line_count)


def write_csv_files(line_count: int) -> dict[str, Path]:
    """Write the same sales as a plain CSV and in a German locale, unless they are cached."""
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    plain, german = (
        CACHE_DIRECTORY / f"sales-{line_count}-{variant}.csv" for variant in ("plain", "german")
    )
    if not (plain.exists() and german.exists()):
        frame = simulate_sales(line_count)
        frame.write_csv(plain, datetime_format="%Y-%m-%d %H:%M:%S")
        frame.columns = ["Bon", "Datum", "Filiale", "Artikel", "Text", "Menge", "Einzelpreis", "EK"]
        frame.write_csv(
            german, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M:%S"
        )
    return {"plain": plain, "semicolons and decimal commas": german}


def _compare_with_polars(variant: str, path: Path, line_count: int) -> Measurement:
    options = {} if variant == "plain" else {"separator": ";", "decimal_comma": True}
    [read_result] = read_files([path], Settings())
    assert len(read_result.batch.item) == line_count
    del read_result
    polars_seconds = measure_median_seconds(
        lambda: pl.read_csv(path, infer_schema_length=10_000, **options), 3
    )
    seconds = measure_median_seconds(lambda: read_files([path], Settings()), 3)
    return Measurement(
        f"Load {line_count:,} CSV lines ({variant})",
        f"{seconds:.2f} s, {seconds / polars_seconds:.1f}× "
        f"polars' read_csv ({polars_seconds:.2f} s)",
    )


def _measure_retained_memory(path: Path, line_count: int) -> Measurement:
    blocks = sys.getallocatedblocks()
    tracemalloc.start()
    read_results = read_files([path], Settings())
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    object_count = max(sys.getallocatedblocks() - blocks, 0)
    del read_results
    return Measurement(
        "Python objects held for those lines",
        f"{object_count:,} in all, and {retained_bytes / line_count:.0f} bytes of arrays a line",
    )


def _measure_other_formats(path: Path, line_count: int) -> Measurement:
    """Read the first `line_count` lines in each format. A workbook has a tenth of them."""
    frame = pl.read_csv(path, n_rows=line_count, infer_schema_length=None)
    text, rates = frame.write_csv(), []
    writers: dict[str, Callable[[Path], object]] = {
        "CSV": frame.write_csv,
        "gzip": lambda file: file.write_bytes(gzip.compress(text.encode(), 1)),
        "Windows-1252": lambda file: file.write_text(text.replace("Store", "Büro"), "cp1252"),
        "Parquet": frame.write_parquet,
        "JSON Lines": frame.write_ndjson,
        "Excel": frame.head(line_count // 10).write_excel,
    }
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "sales.xlsx")  # The format is detected from the content.
        for variant, write in writers.items():
            write(file)
            count = len(read_files([file], Settings())[0].batch.item)
            seconds = measure_median_seconds(lambda: read_files([file], Settings()), 3)
            rates.append(f"{variant} {count / seconds / 1e6:.2f}")
    return Measurement(f"Million lines a second, from a file of {line_count:,}", ", ".join(rates))


def run_suite() -> Iterator[Measurement]:
    line_count = 500_000 if is_quick_run() else 10_000_000
    files = write_csv_files(line_count)
    for variant, path in files.items():
        yield _compare_with_polars(variant, path, line_count)
    yield _measure_retained_memory(files["plain"], line_count)
    yield _measure_other_formats(files["plain"], line_count // 10)
