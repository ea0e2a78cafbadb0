"""Names, costs and categories from a catalogue, and lines that have no cost."""

import pytest

from streamminer.model.errors import InputError, SettingsError

SALES = """receipt,date,sku,qty,unit_price
1,2026-03-13,007,2,2.50
1,2026-03-13,POST,1,4.00
2,2026-03-13,012,1,1.20
2,2026-03-13,099,1,9.00
"""
CATALOGUE = (
    "Artikelnummer;Bezeichnung;Warengruppe;Einkaufspreis\n7;Käse;Kühl;1,00\n012;Milch;Kühl;0,95\n"
)


@pytest.fixture
def write_catalogue(tmp_path):
    def write_catalogue(text=CATALOGUE, **settings):
        (tmp_path / "items.csv").write_text(text, "utf-8")
        return {"file": str(tmp_path / "items.csv"), **settings}

    return write_catalogue


def test_a_line_with_no_cost_is_excluded_and_reported(read_sales, write_catalogue):
    result = read_sales(SALES, catalogue=write_catalogue(exclude=["post*"]))
    assert (result.items, result.names) == (["007", "012"], ["Käse", "Milch"])
    assert (result.utilities, result.batch.measure) == ([3, 0.25], "profit")
    assert result.rejected == [(5, "no cost is known for '099'")]
    assert result.read_result.get_source_columns().cost.tolist() == [20_000, 9_500]


def test_line_cost_overrides_catalogue_cost(read_sales, write_catalogue):
    sales = "receipt,date,sku,unit_price,unit_cost\n1,2026-03-13,7,3,2\n1,2026-03-13,7,3,\n"
    assert read_sales(sales, catalogue=write_catalogue()).utilities == [1, 2]
    assert read_sales(sales).utilities == [1]


def test_catalogue_matches_across_encodings_and_typography(read_sales, write_catalogue, tmp_path):
    settings = write_catalogue()
    (tmp_path / "items.csv").write_bytes("item,cost\nChef’s\u00a0pie,1\n".encode("cp1252"))
    result = read_sales("receipt,date,item,amount\n1,2026-03-13,Chef's pie,3", catalogue=settings)
    assert result.utilities == [2]
    assert "items.csv is not UTF-8" in result.notes


def test_unit_costs_need_the_quantity(read_sales, write_catalogue):
    sales = "receipt,date,sku,xq,line_total\n1,2026-03-13,7,1,3\n2,2026-03-13,7,3,9"
    with pytest.raises(InputError, match="'xq' may be the quantity"):
        read_sales(sales, catalogue=write_catalogue())


def test_zero_costs_are_reported(read_sales):
    sales = "receipt,date,sku,unit_price,unit_cost\n1,2026-03-13,A,3,0\n"
    assert read_sales(sales).batch.measure == "revenue"
    assert "1 line pure profit" in read_sales(sales + "1,2026-03-13,B,3,1\n").notes


def test_unit_profits_are_the_papers_external_utilities(read_sales, write_catalogue):
    sales = "receipt,date,item,quantity\n1,2026-03-13,a,2\n1,2026-03-13,b,3\n"
    result = read_sales(sales, catalogue=write_catalogue("item,profit\na,5\nb,-2\n"))
    assert result.utilities == [10, -6]


def test_mining_by_category(read_sales, write_catalogue):
    result = read_sales(SALES, catalogue=write_catalogue(by="category"), cost=False)
    assert result.items == ["Kühl", "(no category)", "Kühl", "(no category)"]
    assert read_sales(SALES, catalogue=write_catalogue(exclude=["KÜHL"]), cost=False).items == [
        "POST",
        "099",
    ]
    with pytest.raises(SettingsError, match=r"fields\.category"):
        read_sales(SALES, catalogue={"by": "category"})


def test_catalogue_names_and_excludes_spmf_items(read_sales, write_catalogue):
    result = read_sales("7 8:5:2 3\n8:3:3\n", catalogue=write_catalogue(exclude=["8"]))
    assert (result.names, result.utilities) == (["Käse"], [2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sku,cost\n007,1\n007,2\n", "line 3: '007' is listed before"),
        ("sku,cost\n007,cheap\n", "line 2: 'cost' is 'cheap'"),
        ("sku,cost\nX,1\n", "no line has a cost"),
        ("sku,cost\n", "no items"),
        ("a,b\n007,1\n", "catalogue.columns"),
    ],
)
def test_invalid_catalogue_raises_with_the_cause(read_sales, write_catalogue, text, cause):
    with pytest.raises(InputError, match=cause):
        read_sales(SALES, catalogue=write_catalogue(text))
