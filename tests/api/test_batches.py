import json
from datetime import UTC, datetime, timedelta

import pytest

from testbed.process import wait_for
from testbed.site import reminder_path
from tests.api.test_access import token_with


def item(name, id="42", **fields):
    return {"actor": {"type": "Order", "id": id}, "name": name, **fields}


def statuses(site, *items, **options):
    response = site.call("POST", "reminders/batch", {"items": items}, **options)
    assert response.status == 200, response.json()
    return [each["status"] for each in response.json()["items"]]


def test_items_succeed_or_fail_alone_and_in_order(site):
    items = [
        item("a", dueIn="1h"),
        item("a", dueIn="2h"),
        item("a", dueIn="3h", ifAbsent=True),
        item("b", dueIn="1M"),
        item("c", dueIn="1h"),
        item("c", cancel=True),
        item("d", dueIn="1h", cancel=True),
        item("e", duein="1h"),
        item("f", id=7, dueIn="1h"),
        item("g", dueIn="1h", payload="x" * 70_000),
        None,
    ]
    results = site.call("POST", "reminders/batch", {"items": items}).json()["items"]
    assert [each["status"] for each in results] == [201, 200, 412, 400, 201, 204, 400, 400, 400, 413, 400]
    assert (results[0], results[3]["type"]) == ({"status": 201}, "tag:reminders.dev,2026:invalid-request")
    assert results[3]["detail"].startswith("dueIn: ")
    assert [each["spec"]["dueIn"] for each in site.call("GET", "reminders").json()["items"]] == ["2h"]


def test_a_payload_arrives_as_it_was_sent(site):
    body = json.dumps({"items": [item("exact", dueIn="1ms", payload="?")]}).replace('"?"', "[1.10, null]")
    assert site.call("POST", "reminders/batch", body.encode()).status == 200
    assert b'"payload":[1.10,null]' in site.receiver.wait(name="exact")[0].body


def test_without_renew_the_same_delay_does_not_start_again(site):
    def due(**fields):
        statuses(site, item("wake", **fields))
        return site.call("GET", reminder_path("wake")).json()["status"]["nextFireTime"]

    first = due(dueIn="1h")
    assert due(dueIn="60m", renew=False) == first < due(dueIn="1h") < due(dueIn="2h", renew=False)


def test_an_item_is_refused_after_its_time_and_may_have_waited_for_long(site):
    def at(**delta):
        return (now + timedelta(**delta)).isoformat()

    now = datetime.now(UTC).replace(microsecond=0)
    queued = item("wake", dueIn="72h", calledAt=at(days=-2))
    assert statuses(site, queued, queued | {"notAfter": at(minutes=30)}) == [400, 201]
    late = [
        item("wake", cancel=True, notAfter=at(seconds=-1)),
        item("wake", dueIn="1s", notAfter=at(hours=2)),
    ]
    results = site.call("POST", "reminders/batch", {"items": late}).json()["items"]
    assert [each["type"] for each in results] == ["tag:reminders.dev,2026:too-late"] * 2
    due = site.call("GET", reminder_path("wake")).json()["status"]["nextFireTime"]
    assert datetime.fromisoformat(due) == now + timedelta(days=1)


def test_a_full_batch_is_taken_and_a_larger_one_is_refused_whole(site):
    items = [item("wake", str(number), dueIn="1h", payload="x" * 8000) for number in range(1001)]
    assert site.call("POST", "reminders/batch", {"items": items}).status == 413
    assert site.call("GET", "reminders").json()["items"] == []
    assert statuses(site, *items[:1000]) == [201] * 1000
    assert statuses(site) == []


def test_a_batch_of_over_8_mib_is_refused_before_it_is_sent(site):
    response = site.call("POST", "reminders/batch", b"", headers={"Content-Length": str(8 * 2**20 + 1)})
    assert (response.status, "over 8388608 bytes" in response.json()["detail"]) == (413, True)


@pytest.mark.parametrize("body", [b"", b"[]", b'{"items": {}}', b'{"item": []}', b'{"items": ["\xff"]}'])
def test_a_body_that_is_no_batch(site, body):
    assert site.call("POST", "reminders/batch", body).status == 400


@pytest.mark.parametrize(
    ("verb", "expected"), [("update", [201, 403]), ("delete", [403, 204]), ("get", None)]
)
def test_each_item_needs_its_own_verb(site, verb, expected):
    rule = {"apiGroups": ["reminders.dev"], "resources": ["actorpools/reminders"], "verbs": [verb, "list"]}
    token = token_with(site.cluster, site.namespace, f"batch-{verb}", [rule])
    headers = {"Authorization": f"Bearer {token}"}
    wait_for(lambda: site.call("GET", "reminders", headers=headers).status == 200)
    items = item("a", dueIn="1h"), item("b", cancel=True)
    if expected:
        assert statuses(site, *items, headers=headers) == expected
    else:
        assert site.call("POST", "reminders/batch", {"items": items}, headers=headers).status == 403
