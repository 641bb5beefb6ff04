"""Each command does the same to a resource and to a reminder that was made through the API."""

import json

import pytest
import yaml

from reminders.cli.manage import listing
from testbed.process import wait_for

ORDER = ("Order", "42", "cleanup")


@pytest.fixture(params=["api", "resource"])
def make(request, cli, shop):
    def make(**spec):
        if request.param == "api":
            return cli("schedule", *ORDER, *(f"--{flag}={value}" for flag, value in flags(spec)))
        shop.apply("cleanup", **spec)
        shop.wait_for_reason("cleanup", "Ready", "Stored")

    def flags(spec):
        for name, value in (spec | spec.get("retry", {})).items():
            if name != "retry":
                yield "".join(f"-{c.lower()}" if c.isupper() else c for c in name), value

    return make


def status(cli, *words):
    return cli("get", *(words or ORDER), "-o", "json").json()["status"]


def names(cli, *arguments):
    return [each["spec"]["name"] for each in cli("list", *arguments, "-o", "json").json()["items"]]


def test_a_scheduled_reminder_fires_with_its_payload_as_typed(cli, shop):
    payload = '{"big": 9007199254740993, "one": 1.0, "none": null}'
    out, _ = cli("schedule", *ORDER, "--due-in", "100ms", "--payload", payload)

    assert out.startswith("Order 42 cleanup scheduled for 20")
    assert b'{"big":9007199254740993,"one":1.0,"none":null}' in shop.receiver.wait()[0].body


def test_every_option_of_schedule_reaches_the_spec(cli):
    options = "--period=1w --time-zone=Europe/Oslo --catch-up=all --deadline=1h --max-attempts=3 --backoff=2s"
    more = "--max-backoff=1m --count=9 --end-at=2099-01-01 --jitter=5s --ttl-after-finished=1d --suspend"
    cli("schedule", *ORDER, "--due-at=2090-01-01 09:00", *options.split(), *more.split(), "--payload-file=-",
        stdin=b'\xef\xbb\xbf[1.0,\r\n "y"]\r\n')  # fmt: skip

    assert yaml.safe_load(cli("get", *ORDER, "-oyaml").out)["spec"] == {
        "actor": {"type": "Order", "id": "42"},
        "name": "cleanup",
        "payload": [1.0, "y"],
        "dueAt": "2090-01-01 09:00",
        "period": "1w",
        "timeZone": "Europe/Oslo",
        "catchUp": "All",
        "deadline": "1h",
        "retry": {"maxAttempts": 3, "backoff": "2s", "maxBackoff": "1m"},
        "count": 9,
        "endAt": "2099-01-01",
        "jitter": "5s",
        "ttlAfterFinished": "1d",
        "suspend": True,
    }


def test_with_days_the_first_tick_is_on_one_of_them(cli):
    on_a_sunday = "--due-at=2090-01-01T09:00Z"
    stored = cli("schedule", *ORDER, on_a_sunday, "--period=1d", "--days=Mon-Fri", "-ojson").json()

    assert (stored["spec"]["days"], stored["status"]["nextFireTime"]) == (
        "Mon-Fri",
        "2090-01-02T09:00:00.000Z",
    )


def test_bad_schedules_are_refused_and_store_nothing(cli):
    for arguments, cause in {
        (): "one is needed",
        ("--due-in", "60"): "has no unit",
        ("--due-at", "2090-01-01 09:00"): "has no offset",
        ("--due-in", "1h", "--payload", "{'a': 1}"): "double quotes",
        ("--due-in", "1h", "--payload", "[" * 20_000): "payload",
        ("--due-in", "1h", "--payload", f'"{"x" * 70_000}"'): "payload",
        ("--due-in", "1h", "--payload", "1", "--payload-file", "-"): "not both",
        ("--due-in", "1h", "--count", "9" * 30): "count",
        ("--due-in", "1h", "--time-zone", "\udcff"): "timeZone",
    }.items():
        assert cause in cli("schedule", *ORDER, *arguments, code=1).err
    assert "TYPE ID NAME" in cli("schedule", "Order", "42", "--due-in", "1h", code=1).err
    assert "actor.id" in cli("schedule", "Order", "", "cleanup", "--due-in", "1h", code=1).err
    assert "No reminders found" in cli("list").err


def test_schedule_replaces_unless_told_not_to(cli, shop, make):
    make(dueIn="1h")
    assert "exists already" in cli("schedule", *ORDER, "--due-in", "1ms", "--if-absent", code=1).err
    assert not shop.receiver.received

    cli("schedule", *ORDER, "--due-in", "50ms", "--payload", '"new"')

    assert shop.receiver.wait()[0]["payload"] == "new"


def test_fire_suspend_resume_and_cancel(cli, shop, make):
    make(dueIn="1h")
    due = status(cli)["nextFireTime"]

    assert "will fire now" in cli("fire", *ORDER).out
    wait_for(lambda: status(cli)["fireCount"] == 1)
    assert status(cli)["nextFireTime"] == due

    cli("suspend", *ORDER)
    assert "when it is resumed" in cli("fire", *ORDER).out
    assert "it is Suspended" in cli("schedule", *ORDER, "--due-in", "2h").out
    assert (status(cli)["phase"], len(shop.receiver.received)) == ("Suspended", 1)
    cli("resume", *ORDER)
    shop.receiver.wait(2)

    cli("cancel", *ORDER)
    wait_for(lambda: "no reminder Order 42 cleanup" in cli("get", *ORDER, code=None).err)
    assert not shop.cluster.list("Reminder", shop.namespace)
    cli("cancel", *ORDER, code=1)
    cli("cancel", *ORDER, "--ignore-not-found")


@pytest.mark.parametrize(
    ("retry", "phase"),
    [({"maxAttempts": 1}, "Failed"), ({"backoff": "1h", "maxBackoff": "1h"}, "Retrying")],
    ids=["failed", "backing-off"],
)
def test_retry_sends_the_same_firing_again(cli, shop, make, retry, phase):
    shop.receiver.answer = lambda _: 500 if len(shop.receiver.received) == 1 else 204
    make(dueIn="10ms", retry=retry)
    wait_for(lambda: status(cli)["phase"] == phase)

    cli("retry", *ORDER)

    first, second = shop.receiver.wait(2)
    assert first["id"] == second["id"]


def test_cancelling_an_identity_leaves_no_rival_to_take_it_over(cli, shop):
    shop.apply("cleanup", dueIn="1h")
    shop.wait_for_reason("cleanup", "Ready", "Stored")
    spec = {"actor": {"type": "Order", "id": "42"}, "name": "cleanup", "dueIn": "10ms"}
    shop.cluster.create({"kind": "Reminder", "metadata": {"name": "rival"}, "spec": spec}, shop.namespace)
    shop.wait_for_reason("rival", "Ready", "Conflict")
    assert "Another resource has the same actor and name" in cli("get", "reminder.reminders.dev/rival").out
    assert "cannot fire" in cli("fire", "rival", code=1).err
    assert "nothing to retry" in cli("retry", "cleanup", code=1).err

    out, _ = cli("cancel", *ORDER)

    assert out == "reminder.reminders.dev/rival deleted\nreminder.reminders.dev/cleanup deleted\n"


def test_cancel_all_takes_one_actors_reminders_of_both_origins(cli, shop):
    shop.apply("resource", dueIn="1h")
    for actor_id, name in ("42", "one"), ("42", "two"), ("43", "kept"):
        cli("schedule", "Order", actor_id, name, "--due-in", "1h")
    assert "--all" in cli("cancel", "Order", "42", code=1).err

    assert "Order 42: 3 cancelled" in cli("cancel", "Order", "42", "--all").out
    assert names(cli) == ["kept"]


def test_list_shows_both_origins_once_and_filters_them(cli, shop):
    shop.apply("resource", dueIn="1h", suspend=True)
    shop.wait_for_reason("resource", "Ready", "Stored")
    cli("schedule", "Order", "43", "api", "--period", "1h")
    assert "no ActorPool" in cli("schedule", "Cart", "42", "cart", "--due-in", "1h", "--suspend").err

    header, *rows = (line.split() for line in cli("list").out.splitlines())
    assert header == ["TYPE", "ID", "NAME", "PHASE", "NEXT", "LAST", "COUNT", "RESOURCE"]
    assert [(*row[:4], row[-1]) for row in rows] == [
        ("Cart", "42", "cart", "Suspended", "<none>"),
        ("Order", "42", "resource", "Suspended", "resource"),
        ("Order", "43", "api", "Scheduled", "<none>"),
    ]
    assert "NoActorPool" in cli("list", "Cart", "-o", "wide", "--no-headers").out.splitlines()[0]
    assert names(cli, "Order") == ["resource", "api"]
    assert names(cli, "Order", "43") == ["api"]
    assert names(cli, "--phase", "suspended") == ["cart", "resource"]
    assert names(cli, "--gave-up") == names(cli, "-n", "default") == []
    assert names(cli, "-n", "default", "-A") == ["cart", "resource", "api"]


def test_a_long_list_is_read_in_pages_and_says_when_it_is_cut(cli, shop, monkeypatch):
    monkeypatch.setattr("reminders.protocol.operations.MAX_PAGE", 2)
    monkeypatch.setattr("reminders.cli.remote.cluster._PAGE", "2")
    monkeypatch.setattr(listing, "_DEFAULT_LIMIT", 5)
    for number in range(3):
        shop.apply(f"resource-{number}", dueIn="1h")
        cli("schedule", "Order", number, "api", "--due-in", "1h")

    out, err = cli("list", "--no-headers", code=1)

    assert (len(out.splitlines()), "more than these 5" in err) == (5, True)
    assert [len(names(cli, "--limit", limit)) for limit in (0, 1, 6)] == [6, 1, 6]


def test_a_list_longer_than_a_batch_is_printed_as_it_is_read(cli, shop, monkeypatch):
    def printed(*arguments):
        return cli("list", "--limit", 0, *arguments).out

    def by_id(items):
        return sorted(items, key=lambda each: each["spec"]["actor"]["id"])

    for id in ("a-long-actor-id", "b", "c", "d", "e"):
        cli("schedule", "Order", id, "api", "--due-in", "1h")
    whole = {output: printed("-o", output) for output in ("json", "yaml", "wide")}
    items = json.loads(whole["json"])["items"]
    assert whole["json"] == json.dumps({"items": items}, indent=2) + "\n"
    monkeypatch.setattr("reminders.cli.manage.printer._ENCODED_AT_ONCE", 2)
    assert {output: printed("-o", output) for output in whole} == whole

    sizes, add = [], listing.Printer.add
    monkeypatch.setattr(listing.Printer, "add", lambda *call: (sizes.append(len(call[1])), add(*call)))
    monkeypatch.setattr("reminders.cli.manage.search._BATCH", 2)
    assert by_id(json.loads(printed("-o", "json"))["items"]) == items
    assert sizes == [2, 2, 1]
    assert by_id(yaml.safe_load(printed("-o", "yaml"))["items"]) == yaml.safe_load(whole["yaml"])["items"]
    header, *rows = map(str.split, printed("-o", "wide").splitlines())
    assert [header, *sorted(rows)] == list(map(str.split, whole["wide"].splitlines()))


def test_locate_names_the_pod_that_gets_the_firing(cli, shop):
    shop.add_pod()
    wait_for(lambda: len(shop.cluster.get("ActorPool", "actors", shop.namespace)["status"]["members"]) == 2)
    epoch = shop.cluster.get("ActorPool", "actors", shop.namespace)["status"]["epoch"]
    wait_for(lambda: cli("locate", "Order", "0", "-o", "json").json()["epoch"] == epoch)
    for number in range(4):
        cli("schedule", "Order", number, "now", "--due-in", "1ms")

    for firing in shop.receiver.wait(4):
        actor = "Order", firing["actor"]["id"]
        assert cli("locate", *actor, "--no-headers").out.split()[0] == firing.pod
    assert "no ActorPool" in cli("locate", "Cart", "1", code=1).err


def test_what_an_earlier_namespace_left_is_adopted_or_purged(cli, shop, outage):
    cluster = shop.cluster
    restored, reused = cluster.create_namespace(), cluster.create_namespace()
    for namespace in restored, reused:
        cli("schedule", *ORDER, "--due-in", "1h", "-n", namespace)
    with outage():
        for namespace in restored, reused:
            cluster.delete_namespace(namespace)
            cluster.create_namespace(namespace)
    assert names(cli, "-A") == []
    cli("schedule", "Order", "1", "new", "--due-in", "1h", "-n", reused)

    cli("purge", "-n", restored, stdin="n\n", code=1)
    assert cli("adopt", "-n", restored).out == f"namespace {restored}: 1 adopted\n"
    assert f"namespace {reused}: 1 purged" in cli("purge", "-n", reused, stdin="y\n").out

    assert "0 adopted" in cli("adopt", "-n", reused).out
    assert (names(cli, "-n", restored), names(cli, "-n", reused)) == (["cleanup"], ["new"])
    for namespace in restored, reused:
        cluster.delete_namespace(namespace)


def test_forecast_and_due_before(make, cli):
    make(dueIn="90m", period="2h")

    lines = cli("forecast", "--within", "4h", "--no-headers").out.splitlines()
    assert [line.split()[1:] for line in lines] == [["0", "<none>"], ["1", "Order", "1"]] * 2
    assert cli("forecast", "Cart", "--step", "1d", "-o", "json").json()["buckets"][0]["count"] == 0
    assert "over 1,000 buckets" in cli("forecast", "--step", "1s", code=1).err
    assert len(cli("list", "--due-before", "2h", "-o", "json").json()["items"]) == 1
    assert cli("list", "--due-before", "1h", "-o", "json").json()["items"] == []
