"""A state's stored identity columns have priority over inference, if a file still has them."""

import json

import pytest

from streamminer.model.errors import InputError
from streamminer_connectors.sources.files import read_files
from tests.support.read_results import make_input_settings

SALES = """Order,Order Date,Paid At,Listing ID,Title,Sales
1,2026-03-13,2026-03-14,71,Fern,5
1,2026-03-13,2026-03-14,72,Moth,2
2,2026-03-15,2026-03-17,71,Fern,5
"""
STORED_FIELDS = {"basket": "Order", "time": "Paid At", "item": "Title", "amount": "Total"}


@pytest.fixture
def read_with_state(tmp_path):
    def read_with_state(text, stored_fields, **fields):
        (tmp_path / "sales").write_text(text)
        settings = make_input_settings(**fields)
        [result] = read_files([tmp_path / "sales"], settings, stored_fields=stored_fields)
        return result

    return read_with_state


def get_identity_columns(result):
    return result.fields["time"], result.fields["item"]


@pytest.mark.parametrize("is_json", [False, True])
def test_stored_item_and_time_columns_override_inference(read_with_state, is_json):
    header, *rows = (line.split(",") for line in SALES.splitlines())
    json_lines = "\n".join(json.dumps(dict(zip(header, row, strict=True))) for row in rows)
    text = json_lines if is_json else SALES
    assert get_identity_columns(read_with_state(text, {})) == ("Order Date", "Listing ID")
    result = read_with_state(text, STORED_FIELDS)
    assert get_identity_columns(result) == ("Paid At", "Title")
    assert result.batch.items == ["Fern", "Moth"]
    assert "fields.item is 'Title', as in the files that this state has read." in result.notes


def test_a_later_run_uses_the_columns_of_its_state(run_cli, tmp_path):
    path = tmp_path / "sales.csv"
    arguments = "run", path, "--state", tmp_path / "state"
    path.write_text(SALES.replace("Listing ID", "Shelf"))
    run_cli(*arguments)
    path.write_text(SALES)
    assert "fields.item is 'Title', as in the files" in run_cli(*arguments).stderr


def test_a_setting_overrides_the_stored_column(read_with_state):
    result = read_with_state(SALES, STORED_FIELDS, item="Listing ID")
    assert get_identity_columns(result) == ("Paid At", "Listing ID")


def test_a_file_that_lacks_a_stored_column_is_inferred(read_with_state):
    result = read_with_state(SALES, STORED_FIELDS | {"basket": "Receipt"})
    assert get_identity_columns(result) == ("Order Date", "Listing ID")
    spmf_result = read_with_state("7 8:5:2 3\n", STORED_FIELDS)
    assert not [note for note in spmf_result.notes if "state" in note]


def test_a_stored_item_column_keeps_its_inferred_fallback(read_with_state):
    stored_fields = {"basket": "Order", "time": "Order Date", "item": "Listing ID"}
    text = SALES + "2,2026-03-15,2026-03-17,,Card,1\n"
    assert read_with_state(text, stored_fields).batch.items == ["71", "72", "Card"]


def test_stored_columns_resolve_an_ambiguous_file(read_with_state):
    text = "Order,Order Date,Sale Date,SKU,Sales\n1,2026-03-13,2026-03-15,A,1\n"
    text += "2,2026-03-16,2026-03-14,A,1\n"
    with pytest.raises(InputError, match=r"set fields\.time"):
        read_with_state(text, STORED_FIELDS)
    result = read_with_state(text, {"basket": "Order", "time": "Sale Date", "item": "SKU"})
    assert get_identity_columns(result) == ("Sale Date", "SKU")
