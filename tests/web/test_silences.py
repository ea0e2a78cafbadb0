"""The HTTP API's silences, and who may write them."""

import httpx
import pytest

from streamminer.web.server import serve_dashboard
from tests.runtime.harness import InMemoryTopic, make_settings, run_in_thread

SILENCE = {"items": ["no such item"], "duration": "1h"}


def test_a_silence_is_created_shown_on_its_alerts_and_expired(dashboard):
    alert = dashboard.get_json("alerts", stream="Harbour")["rows"][0]
    body = {"items": alert["names"], "streams": ["harbour"], "duration": "2h", "comment": "<b>\0"}
    response = dashboard.http.post("/api/silences", json=body)
    silence = response.json()
    assert (response.status_code, silence["comment"], silence["active"]) == (201, "<b>\0", True)
    assert dashboard.get_json("silences") == {"total": 1, "offset": 0, "rows": [silence]}
    for row in dashboard.get_json("alerts", limit=200)["rows"]:
        is_covered = row["stream"] == "Harbour" and bool({*row["items"]} & {*alert["items"]})
        assert row["silenced_by"] == [silence["id"]] * is_covered
    itemset = dashboard.get_json("itemset", stream="Harbour", item=alert["items"])
    assert itemset["alerts"][0]["silenced_by"] == [silence["id"]]
    assert not dashboard.http.delete(f"/api/silences/{silence['id']}").json()["active"]
    assert dashboard.get_json("silences")["rows"] == []
    assert dashboard.get_json("silences", expired="true")["rows"][0]["id"] == silence["id"]
    assert dashboard.get_json("alerts", stream="Harbour")["rows"][0]["silenced_by"] == []


@pytest.mark.parametrize(
    ("options", "status_code"),
    [
        ({"json": SILENCE, "headers": {"Sec-Fetch-Site": "cross-site"}}, 403),
        ({"json": SILENCE, "headers": {"Sec-Fetch-Site": "same-site"}}, 403),
        ({"json": SILENCE, "headers": {"Origin": "http://127.0.0.1:1"}}, 403),
        ({"json": SILENCE, "headers": {"Origin": "null"}}, 403),
        ({"json": SILENCE, "headers": {"Host": "shop.example"}}, 421),
        ({"data": SILENCE}, 415),
        ({"json": SILENCE | {"comment": "x" * 70_000}}, 413),
        ({"json": SILENCE | {"item": "misspelt key"}}, 400),
        ({"json": {"items": ["a"], "expires_at": "2030-01-01T00:00:00"}}, 400),
        ({"json": {"items": ["a"]}}, 400),
        ({"json": {"duration": "1h"}}, 400),
        ({"content": b'{"items": ["\xff"]}', "headers": {"Content-Type": "application/json"}}, 400),
    ],
)
def test_a_refused_request_creates_no_silence(dashboard, options, status_code):
    assert dashboard.http.post("/api/silences", **options).status_code == status_code
    assert dashboard.get_json("silences")["total"] == 0


@pytest.mark.parametrize("silence_id", ["999", "x", "9" * 30])
def test_an_unknown_silence_is_not_found(dashboard, silence_id):
    assert dashboard.http.delete(f"/api/silences/{silence_id}").status_code == 404


def test_writes_need_the_token(tmp_path):
    settings = make_settings(tmp_path, web__token="t" * 16)
    with (
        run_in_thread(InMemoryTopic(), settings) as service,
        serve_dashboard(settings, service) as url,
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        assert client.post("/api/silences", json=SILENCE).status_code == 401
        headers = {"Authorization": f"Bearer {'t' * 16}", "Origin": url.rstrip("/")}
        assert client.post("/api/silences", json=SILENCE, headers=headers).status_code == 201
        assert client.delete("/api/silences/1").status_code == 401
        assert len(service.silences.list_silences()) == 1


def test_the_dashboards_own_page_may_write(dashboard, open_page):
    status_codes = open_page(dashboard.url).evaluate(
        """async (silence) => {
            const headers = {"Content-Type": "application/json"};
            const body = JSON.stringify(silence);
            const added = await fetch("api/silences", {method: "POST", headers, body});
            const {id} = await added.json();
            const expired = await fetch(`api/silences/${id}`, {method: "DELETE"});
            return [added.status, expired.status];
        }""",
        SILENCE,
    )
    assert status_codes == [201, 200]
