"""Encodings, East Asian exports, currency codes and rows that a spreadsheet has quoted."""

from datetime import datetime

import pytest

from streamminer_connectors.tables.parsing.decimals import get_currency_exponent, parse_decimal

HEADER = "receipt,date,item,amount\n"


@pytest.mark.parametrize(
    ("encoding", "products"),
    [
        ("gb18030", ["茉莉花茶", "全麦面包", "东北大米"]),
        ("cp932", ["おにぎり①", "カレーライス", "緑茶"]),
        ("cp949", ["똠양꿍", "아메리카노", "삼각김밥"]),
        ("cp1250", ["Ser żółty", "Mąka pszenna", "Śmietana"]),
        ("cp1251", ["Хлеб ржаной", "Молоко", "Сыр"]),
        ("cp1252", ["Käse", "Brötchen", "Weißbier"]),
        ("cp1252", ["Jamón", "Piña", "Azúcar"]),
        ("cp1252", ["Gift card £10", "Voucher £5"]),
    ],
)
@pytest.mark.parametrize("ascii_row_count", [0, 70_000])
def test_a_legacy_encoding_is_detected_and_named(read_sales, encoding, products, ascii_row_count):
    rows = [f"1,2026-03-13,{product},1\n" for product in ["Tea"] * ascii_row_count + products]
    result = read_sales((HEADER + "".join(rows)).encode(encoding))
    assert result.items[ascii_row_count:] == products
    assert f"is read as {encoding}." in result.notes


@pytest.mark.parametrize(
    ("header", "time"),
    [
        ("订单号,下单时间,门店名称,商品名称,销售数量,单价（元）", "2026年3月13日 15:04"),
        ("訂單編號,交易時間,門市,品名,數量,單價", "2026/3/13 下午 03:04:00"),
        ("伝票番号,売上日時,店舗コード,JANコード,数量,販売単価", "2026年3月13日 午後3時4分"),
        ("영수증번호,판매일시,매장명,상품코드,수량,단가", "2026-03-13 오후 3:04:00"),
        ("rcpt_no,sales_dttm,str_cd,itm_cd,qty,unit_prc", "2026-03-13 15:04"),
    ],
)
def test_east_asian_and_abbreviated_names_are_recognised(read_sales, header, time):
    result = read_sales(f"{header}\n1,{time},N,A,2,250\n1,{time},N,B,1,120\n1,{time},S,A,3,250")
    assert result.totals == (2, 3, 1370)
    assert result.streams == ["N", "N", "S"]
    assert set(result.times) == {datetime(2026, 3, 13, 15, 4)}


def test_only_iso_4217_codes_are_currencies():
    assert parse_decimal("SEK 4").currency == "SEK"
    assert parse_decimal("4 RMB").currency == "CNY"
    assert parse_decimal("AST4") is None
    assert [get_currency_exponent(code) for code in ("JPY", "EUR", "KWD", "XAU", "")] == [
        0,
        2,
        3,
        2,
        2,
    ]


@pytest.mark.parametrize("padding", ["", ",,,"])
def test_rows_inside_one_quoted_cell_are_split(read_sales, padding):
    result = read_sales(
        f'"receipt,""date"",item,amount"{padding}\n'
        "1,2026-03-13,Tea,2\n"
        f'"1,2026-03-13,""Jam, quince"",3"{padding}\n'
    )
    assert (result.items, result.utilities) == (["Tea", "Jam, quince"], [2, 3])
