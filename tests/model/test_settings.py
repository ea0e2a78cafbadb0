import pytest

from streamminer.model.errors import SettingsError
from streamminer.model.hashing import hash_texts
from streamminer.model.settings.load import load_settings
from streamminer.model.settings.type_info import list_setting_keys


def test_each_layer_overrides_the_one_below(tmp_path):
    file = tmp_path / "s.toml"
    file.write_text("[trend]\nwindow = 3\nbin = '1h'\n[limits]\nmax_size = 2\n")
    environ = {"STREAMMINER_TREND__WINDOW": "4", "STREAMMINER_TEST_KAFKA": "not a setting"}

    def load_window(*layers, environ=environ):
        return load_settings(file, *layers, paper=True, environ=environ).trend.window

    assert load_window(environ={}) == 3
    assert load_window() == 4
    assert load_window(["trend.window=5"], {"trend.window": None}) == 5
    assert load_window(["trend.window=5"], {"trend.window": 6}) == 6
    settings = load_settings(file, paper=True, environ=environ)
    assert (settings.trend.bin, settings.limits.max_size, settings.limits.work) == ("1h", 2, 0)


def test_text_is_parsed_by_the_type_of_its_setting():
    assignments = [
        "fields.item=0012",
        "fields.name=12",
        "fields.stream=false",
        'fields.basket=["a", "b"]',
        "time.day_start=04:00",
        "time.zones.St. Ives=Europe/London",
        "onshelf.min_share=.5",
    ]
    settings = load_settings(assignments=assignments, environ={})
    fields = settings.fields
    assert (fields.item, fields.name, fields.stream, fields.basket) == (
        "0012",
        "12",
        False,
        ["a", "b"],
    )
    assert settings.time.zones == {"St. Ives": "Europe/London"}
    assert (settings.time.day_start, settings.onshelf.min_share) == ("04:00", 0.5)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (
            "[trend]\nwindw = 3",
            "s.toml: There is no setting 'trend.windw'. Did you mean 'trend.window'",
        ),
        ("zone = 'UTC'", "Did you mean 'time.zone'"),
        ("[[subscribers]]\nurl = '-'\ntype = []", "Did you mean 'subscribers.types'"),
        ("[trend]\nwindow = 1", "s.toml: trend.window must be at least 2"),
        ("[trend]\nmin_utility = nan", "trend.min_utility"),
        ("[trend]\nmin_slope = 'high'", 'trend.min_slope must be a number or "auto"'),
        ("[trend]\nbin = '7h'", "must divide a day"),
        ("[time]\nzone = 'Paris'", "not a time zone"),
        ("[time]\nlateness = '15'", "time.lateness"),
        ("[trend\n", "line 1"),
        ("[trend]\nwindow = 1001", "s.toml: trend.window must be at most 1000."),
        ("[trend]\nwindow = true", "s.toml: trend.window must be an integer."),
        ("[trend]\ndirection = 'up'", 'must be "both" or "falling" or "rising".'),
        ("[alerts]\nchance = 0", "alerts.chance must be at least 1e-09."),
        ("trend = 3", "s.toml: trend must be a table."),
        ("name = 'two words'", "s.toml: name must be up to 100 letters"),
        ("[time.zones]\nHarbour = 1", "s.toml: time.zones.Harbour must be a string."),
        ("[catalogue.columns]\ncode = 'a'", "catalogue.columns has the key 'code'; a key must"),
        ("[source.decimal_scale]\nprice = 19", "source.decimal_scale.price must be at most 18."),
        ("[[subscribers]]\nname = 'a'", "s.toml: subscribers[0].url is required."),
        ("[[subscribers]]\nurl = '-'\nname = 'a b'", "subscribers[0].name must be up to 100"),
        ("[[subscribers]]\nurl = '-'\ntypes = [1]", "subscribers[0].types[0] must be a string."),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(tmp_path, text, expected_message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(SettingsError) as raised:
        load_settings(tmp_path / "s.toml", environ={})
    assert expected_message in str(raised.value)


@pytest.mark.parametrize(
    "value", [True, -1, 10**19, 0.5, "?", [], [1], {"key": []}, {1: 1}], ids=repr
)
def test_every_error_names_its_section_without_the_fallback_message(value):
    for key in list_setting_keys():
        if not key.startswith("subscribers."):
            try:
                load_settings(overrides={key: value}, environ={})
            except SettingsError as error:
                assert key.partition(".")[0] in str(error)
                assert "The settings are invalid" not in str(error)


def test_the_hashes_in_stored_state_never_change():
    assert hash_texts(["", "r-1001", "crème"]).tolist() == [
        0,
        6197326342496126068,
        14593029687682041471,
    ]
