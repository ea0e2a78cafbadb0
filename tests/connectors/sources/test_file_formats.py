"""One table, saved in many formats, encodings and layouts."""

import csv
import gzip
import io
import zipfile
from compression import zstd
from datetime import datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from streamminer.model.errors import InputError
from streamminer_connectors.sources.files import content
from tests.support.read_results import ReadSummary

HEADER = ["Receipt", "Date", "SKU", "Product name", "Qty", "Unit price"]
SALES = [
    ["1", "2026-03-13 09:15:00", "007", "Café crème", "2", "2.55"],
    ["1", "2026-03-13 09:15:00", "012", 'Pizza, 12"', "1", "1234.5"],
    ["2", "2026-03-14 18:00:00", "007", "Café crème", "-1", "2.55"],
]
EXPECTED_LINES = [
    ("1", datetime(2026, 3, 13, 9, 15), "007", 2, Decimal("5.1")),
    ("1", datetime(2026, 3, 13, 9, 15), "012", 1, Decimal("1234.5")),
    ("2", datetime(2026, 3, 14, 18), "007", -1, Decimal("-2.55")),
]


def format_csv(rows=(HEADER, *SALES), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return buffer.getvalue()


def create_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._sales.csv", b"\0\5")
        for name, member_data in members.items():
            archive.writestr(f"{name}.csv", member_data)
    return buffer.getvalue()


def create_workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 1, row)
    return buffer.getvalue()


TYPED_ROWS = [
    [int(r[0]), datetime.fromisoformat(r[1]), *r[2:4], int(r[4]), float(r[5])] for r in SALES
]
FRAME = pl.DataFrame(TYPED_ROWS, HEADER, orient="row")


def create_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


FILE_CONTENTS = {
    "plain": format_csv(),
    "tabs": format_csv(delimiter="\t"),
    "windows": format_csv(lineterminator="\r\n").encode("cp1252"),
    "old mac": format_csv(lineterminator="\r"),
    "bom": format_csv(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "utf-16": format_csv(delimiter="\t").encode("utf-16"),
    "utf-16 big end first": ("\ufeff" + format_csv()).encode("utf-16-be"),
    "decimal commas": format_csv(delimiter=";")
    .replace("2.55", "2,55 €")
    .replace("1234.5", "1.234,50 €"),
    "accountant": format_csv(delimiter="|").replace("|-1|", "|(1)|").replace("1234.5", "$1,234.50"),
    "sep line": "sep=;\n" + format_csv(delimiter=";"),
    "spaces": format_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "titles and totals": format_csv(
        [["Sales by item"], ["From", "March"], [], HEADER, SALES[0], [], *SALES[1:]]
    )
    + "Total,,,,2,1239.6\n,,,,,\nPrinted by the till\n",
    "two exports in one": format_csv([HEADER, *SALES[:2], HEADER, SALES[2]]),
    "a separator ends each row": format_csv([HEADER, *([*row, ""] for row in SALES)]),
    "guarded codes": format_csv().replace(",007,", ',"=""007""",'),
    "gzip": gzip.compress(format_csv().encode()),
    "zstd": zstd.compress(format_csv().encode()),
    "zip": create_zip(sales=format_csv()),
    "excel": create_workbook(
        Notes=[["Made up"]], Sales=[["Sales"], [], HEADER, *TYPED_ROWS, ["Total"]]
    ),
    "parquet": create_parquet(FRAME),
    "parquet of decimals": create_parquet(
        FRAME.cast({"Unit price": pl.Decimal(9, 3), "SKU": pl.Categorical})
    ),
}


@pytest.mark.parametrize("file_format", FILE_CONTENTS)
def test_every_format_gives_the_same_lines(read_sales, file_format):
    result = read_sales(FILE_CONTENTS[file_format], name="sales")
    assert result.lines == EXPECTED_LINES
    assert result.names == ["Café crème", 'Pizza, 12"', "Café crème"]
    assert not result.rejected


def test_frames_give_the_same_lines():
    table = pd.DataFrame(TYPED_ROWS, columns=HEADER)
    narrow = table.astype({"Unit price": "float32", "Receipt": "float64", "SKU": "category"})
    for frame in (
        FRAME,
        FRAME.lazy(),
        table,
        narrow,
        table.set_index("Date"),
        table.convert_dtypes(),
    ):
        assert ReadSummary.from_frame(frame).lines == EXPECTED_LINES


def test_a_frame_with_a_list_of_lines_has_a_basket_a_row():
    nested = FRAME.group_by("Receipt", "Date", maintain_order=True).agg(lines=pl.struct(HEADER[2:]))
    assert ReadSummary.from_frame(nested).lines == EXPECTED_LINES


def test_a_memory_mapped_file_gives_the_same_lines(read_sales, monkeypatch):
    monkeypatch.setattr(content, "_MIN_MMAP_BYTES", 1)
    for file_format in FILE_CONTENTS.values():
        assert read_sales(file_format, name="sales[1]").lines == EXPECTED_LINES
    with pytest.raises(InputError, match=r"fields\.encoding"):
        read_sales(format_csv().encode() + b"\x81")


def test_every_sheet_of_sales_is_read(read_sales):
    result = read_sales(
        create_workbook(
            March=[HEADER, *TYPED_ROWS[:2]], Notes=[["x"]], April=[HEADER, *TYPED_ROWS[2:]]
        )
    )
    assert result.totals == (2, 3, 1237.05)


def test_a_blank_quantity_is_rejected(read_sales):
    blank = [3, TYPED_ROWS[0][1], "007", "", "", 2.55]
    assert read_sales(create_workbook(Sales=[HEADER, *TYPED_ROWS, blank])).rejected == [
        (5, "'Qty' is empty")
    ]
    costed = "receipt,date,item,qty,line_total,unit_cost\n1,2026-03-13,A,2,5,1\n2,2026-03-13,A,,5,1"
    assert read_sales(costed).rejected == [(3, "'qty' is empty")]


def test_undecodable_bytes_are_never_replaced(read_sales):
    assert (
        read_sales(format_csv().replace("Café crème", "Chuť").encode("cp1250")).names[0] == "Chuť"
    )
    with pytest.raises(InputError, match="not text in utf-8"):
        read_sales(FILE_CONTENTS["windows"], encoding="utf-8")
    assert read_sales(FILE_CONTENTS["bom"], encoding="cp1250").names[0] == "Café crème"
    assert (
        read_sales(format_csv().encode("utf-16-le"), encoding="utf-16-le").lines == EXPECTED_LINES
    )


def test_decomposed_accents_are_normalised(read_sales):
    assert read_sales(f"{HEADER_LINE}1,2026-03-13,Cafe\u0301,1").items == ["Café"]


def test_a_detected_encoding_is_noted_and_can_be_overridden(read_sales):
    polish = format_csv().replace("Café crème", "Żółty ser").encode("cp1250")
    assert "fields.encoding" in read_sales(polish).notes
    assert read_sales(polish, encoding="cp1250").names[0] == "Żółty ser"


HEADER_LINE = "receipt,date,item,amount\n"
VALID_LINE = "1,2026-03-13,A,1\n"


def test_rejected_rows_have_their_true_line_numbers(read_sales):
    result = read_sales(
        f'Sales\n\n{HEADER_LINE}{VALID_LINE}2,2026-03-13,"two\nlines",1\n\n3,2026-03-13,A,x\n{VALID_LINE}'
    )
    assert result.line_numbers == [4, 5, 9]
    assert result.rejected == [(8, "'amount' is 'x', which is not a number")]
    sheet = create_workbook(Sales=[[], [], HEADER, *TYPED_ROWS, [3, "soon", "007", "", 1, 1]])
    assert [line for line, _ in read_sales(sheet).rejected] == [7]


def test_an_extra_quote_or_separator_affects_only_its_row(read_sales):
    rows = ['2,2026-03-13,12" pizza,1', '3,2026-03-13,"open,1', "4,2026-03-13,A,1,50"]
    result = read_sales(HEADER_LINE + "\n".join(rows) + f'\n{VALID_LINE}5,2026-03-13,9" pizza,1\n')
    assert result.items == ['12" pizza', '"open', "A", '9" pizza']
    assert result.line_numbers == [2, 3, 5, 6]
    assert [line for line, _ in result.rejected] == [4]


def test_too_many_invalid_rows_reject_the_file(read_sales):
    assert (
        len(read_sales(HEADER_LINE + VALID_LINE * 300 + "2,2026-03-13,A,x\n" * 12).rejected) == 12
    )
    with pytest.raises(InputError, match=r"12 of 112 rows cannot be read.\n  line 102: "):
        read_sales(HEADER_LINE + VALID_LINE * 100 + "2,2026-03-13,A,x\n" * 12)


def test_files_share_the_date_order_and_may_overlap(read_sales):
    first = f"{HEADER_LINE}1,01/03/2026,A,1\n2,02/03/2026,A,2\n"
    second = f"{HEADER_LINE}2,02/03/2026,A,20\n3,13/03/2026,A,300\n"
    for result in (read_sales(first, second), read_sales(create_zip(a=first, b=second))):
        assert result.times[0] == datetime(2026, 3, 1)
        assert result.totals == (3, 3, 321)


def test_a_basket_voided_in_a_later_file_is_removed(read_sales):
    header = "receipt,date,item,amount,status\n"
    first = f"{header}1,2026-03-13,A,1,paid\n2,2026-03-13,A,2,paid\n"
    assert read_sales(first, f"{header}2,2026-03-13,A,2,void\n").totals == (1, 1, 1)


def test_the_last_row_of_a_line_id_counts(read_sales):
    rows = "receipt,date,item,amount,n\n1,2026-03-13,A,1,1\n2,2026-03-13,A,2,1\n1,2026-03-13,A,4,1"
    assert read_sales(rows).utilities == [1, 2, 4]
    assert read_sales(rows, line="n").utilities == [2, 4]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (HEADER_LINE, "no rows"),
        (gzip.compress(format_csv().encode())[:-9], "gzip data is corrupt or truncated"),
        (zstd.compress(format_csv().encode())[:-9], "corrupt or truncated"),
        (create_zip(), "holds no"),
        (FILE_CONTENTS["excel"][:900], "zip cannot be opened"),
        (FILE_CONTENTS["parquet"][:-20], "Parquet"),
        (FILE_CONTENTS["zip"][:-3] + b"\x7f\0\0", "zip cannot be opened"),
        (b"%PDF-1.7", "PDF"),
        (format_csv().encode("utf-16-le"), "fields.encoding"),
        (b"\xef\xbb\xbf", "empty"),
        (f"{HEADER_LINE}1,2026-03-13,{'A' * 1001},1", "1,000 characters"),
        (f"{HEADER_LINE}1,2026-03-13,A,1e12", "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 22 else "",
)
def test_an_unreadable_file_raises_with_the_cause(read_sales, content, cause):
    with pytest.raises(InputError, match=cause):
        read_sales(content)


def test_decompression_stops_at_the_size_limit(read_sales, monkeypatch):
    monkeypatch.setattr(content, "MAX_FILE_BYTES", 10_000)
    data = VALID_LINE.encode() * 1_000
    for compressed in (
        gzip.compress(data),
        zstd.compress(data),
        create_zip(sales=VALID_LINE * 1_000),
    ):
        with pytest.raises(InputError, match="over the limit"):
            read_sales(compressed)
