"""`next` reads a manifest as kubectl does, and foretells what the operator will do with it."""

import json

import pytest
import yaml

from testbed import REPOSITORY
from testbed.cluster import CommandFailed

MANIFEST = """\
apiVersion: reminders.dev/v1
kind: Reminder
metadata:
  name: renew
spec:
  actor: {type: Order, id: "Tromsø"}
  dueAt: "2090-01-31 09:00"
  timeZone: Europe/Oslo
  period: 1mo
  count: 3
"""
TICKS = ["2090-01-31T08:00:00.000Z", "2090-02-28T08:00:00.000Z", "2090-03-31T07:00:00.000Z"]
AS_JSON = json.dumps(yaml.safe_load(MANIFEST), indent="\t")
OTHERS = "apiVersion: other.example/v1\nkind: Reminder\n---\napiVersion: reminders.dev/v1\nkind: ActorPool\n"


@pytest.fixture
def preview(offline):
    return lambda source, *more, code=0: offline("next", "-f", "-", *more, stdin=source, code=code)


def test_the_table(preview):
    assert preview(MANIFEST, "--from", "2090-01-01T08:00Z", "--count", "2").out == (
        "RESOURCE   TICK   TIME                   DAY   LOCAL                       IN\n"
        "renew      0      2090-01-31T08:00:00Z   Tue   2090-01-31T09:00:00+01:00   30d\n"
        "renew      1      2090-02-28T08:00:00Z   Tue   2090-02-28T09:00:00+01:00   58d\n"
    )


def test_days_leave_out_the_other_dates(preview):
    source = MANIFEST.replace("period: 1mo", "period: 1d\n  days: first weekday")
    [item] = preview(source, "-ojson").json()["items"]
    assert [tick["local"] for tick in item["ticks"]] == [
        "2090-02-01T09:00:00+01:00",
        "2090-03-01T09:00:00+01:00",
        "2090-04-03T09:00:00+02:00",
    ]


@pytest.mark.parametrize(
    "source",
    [
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r\n").encode("utf-16"),
        f"# a comment\n---\n---\n{OTHERS}---\n{MANIFEST}---\n",
        AS_JSON.replace(": 3", ": 3.0"),
        AS_JSON.encode("utf-8-sig"),
        f'{{"apiVersion": "v1", "kind": "List", "items": [{AS_JSON}]}}',
    ],
    ids=["bom", "utf-16", "among-others", "json", "json-bom", "list"],
)
def test_the_ways_of_saving_a_file_agree(preview, source):
    [item] = preview(source, "-o", "json").json()["items"]

    assert [tick["scheduledAt"] for tick in item["ticks"]] == TICKS


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"Tromsø"', "000042", "spec.actor.id: must be text, but YAML reads it as 34"),
        ('"Tromsø"', "n", "quote it"),
        ("1mo", "1M", "spec.period"),
        ("1mo", "60", "has no unit"),
        ("period", "perid", "unknown field 'spec.perid'"),
        ("Europe/Oslo", "Mars/Olympus", "spec.timeZone"),
        (' 09:00"', 'T09:00:00Z"', "quote it"),
        ("name: renew", "name: Renew", "metadata.name"),
        ("kind: Reminder", "kind: Remindr", "apiVersion and kind"),
        ("  name", "\tname", "line 4, at '\\t'"),
        (MANIFEST, AS_JSON.replace(": 3", ": NaN"), "spec.count"),
    ],
    ids=lambda text: text[:12],
)
def test_it_refuses_what_kubectl_apply_does(preview, cluster, old, new, cause):
    source = MANIFEST.replace(old, new)

    assert cause in preview(source, code=1).err
    with pytest.raises(CommandFailed):
        cluster.kubectl("create", "--dry-run=server", "-f-", stdin=source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "found no Reminder"),
        (MANIFEST.encode("latin-1"), "is not UTF-8"),
        ("[" * 100_000, "nest"),
        ('{"a":' * 100_000, "nest"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "more than"),
    ],
    ids=["empty", "latin-1", "deep", "deep-json", "aliases"],
)
def test_unreadable_files_are_refused(preview, source, cause, monkeypatch):
    monkeypatch.setattr("reminders.cli.kube_yaml._MAX_VALUES", 5000)

    assert cause in preview(source, code=1).err


def test_one_bad_reminder_does_not_hide_the_others(preview):
    out, err = preview(f"{MANIFEST.replace('1mo', '1M').replace('renew', 'bad')}---\n{MANIFEST}", code=1)

    assert (out.count("renew"), "Reminder 'bad'" in err) == (3, True)


def test_it_warns_of_a_reminder_that_will_not_fire(preview):
    assert "will never fire" in preview(MANIFEST, "--from", "2091-01-01T00:00Z").err
    assert "is suspended" in preview(MANIFEST + "  suspend: true\n").err


def test_it_reads_the_examples(offline):
    files = sorted((REPOSITORY / "examples").glob("*.yaml"))

    items = offline("next", *(f"--filename={file}" for file in files), "-ojson").json()["items"]

    assert len(items) == sum(file.read_text().count("kind: Reminder\n") for file in files)


def test_the_operator_agrees_to_the_millisecond(preview, shop):
    source = MANIFEST + "  jitter: 1h\n"
    [item] = preview(source, "-n", shop.namespace, "-ojson").json()["items"]

    shop.cluster.kubectl("apply", "-n", shop.namespace, "-f-", stdin=source)

    assert shop.wait_for_reason("renew", "Ready", "Stored")["nextFireTime"] == item["ticks"][0]["firesAt"]
