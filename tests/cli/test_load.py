import io
import json

import pytest

from reminders.cli.load.items import item_of
from reminders.cli.load.rows import rows_in
from reminders.model.errors import InvalidSpec
from tests.entries import NOW
from tests.examples import pages

CLEAN = 'type,id,name,dueAt,count,payload\nOrder,007,wake,2030-01-31 09:00,3,"{""a"": 1.10}"\n'
ITEM = '{"actor":{"type":"Order","id":"007"},"timeZone":"UTC","name":"wake",'
ITEM += '"dueAt":"2030-01-31 09:00","count":3,"payload":{"a":1.10}}'


def read(text):
    def checked(line, fields):
        try:
            if isinstance(fields, InvalidSpec):
                raise fields
            return json.loads(item_of(fields, {"time_zone": "UTC"}, "shop", NOW)[1], parse_float=str)
        except InvalidSpec as error:
            return f"line {line}: {error}"

    return [checked(*row) for row in rows_in(io.StringIO(text, newline=""))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        CLEAN.replace("type,id,name,dueAt", "Actor Type,ID,NAME,Due At"),
        "sep=,\nSubscriptions, 2030,,\n\n" + CLEAN.replace("\n", ",\n,,,,,,\n\n"),
        CLEAN.splitlines()[0] + "\n" + CLEAN,
        CLEAN.replace("007", '="007"'),
        ITEM,
        "\n" + ITEM.replace("dueAt", "due_at").replace('"name"', '"Name"') + "\r\n\r\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_item(text):
    assert read(text) == [json.loads(ITEM, parse_float=str)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("007", "1.23E+11", "id: '1.23E+11' is how a spreadsheet"),
        ("007", "7.0", "id: '7.0' is how a spreadsheet"),
        ("007", "1.23E11", "id: '1.23E11' is how a spreadsheet"),
        ("007", "7.00", "id: '7.00' is how a spreadsheet"),
        ("007", "", "actor: Object missing required field `id`"),
        ("2030-01-31", "01/02/2030", "dueAt: '01/02/2030 09:00'"),
        (",3,", ",1.000,", "count: '1.000' is not a whole number"),
        (",3,", ",3,4,", "is in no column"),
        (",3,", ",", "has 5 cells"),
        ('""a""', "a", "payload: is not JSON"),
    ],
)
def test_what_is_ambiguous_gets_a_message_with_its_line(old, new, message):
    [result] = read("A title\n" + CLEAN.replace(old, new))
    assert result.startswith("line 3: ")
    assert message in result


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("count", "cuont"), "the column 'cuont' is not a field"),
        (CLEAN.replace("count", "due_at"), "is there twice"),
        (CLEAN.replace("name", "period"), "lacks the column name"),
        (CLEAN.partition("\n")[2], "neither JSON Lines nor CSV"),
        (f"[{ITEM}]", "one JSON document"),
    ],
)
def test_a_file_that_makes_no_sense(text, message):
    with pytest.raises(InvalidSpec, match=message):
        read(text)


def test_a_file_that_was_sorted_or_joined_is_not_misread():
    header, row = CLEAN.splitlines(keepends=True)
    assert read(row + header + row)[0].startswith("line 1: looks like a row, but is above the header")
    joined = read(CLEAN + "id,type,name,dueAt,count,payload\n")
    assert joined[1].startswith("line 3: is a header with other columns")


def test_an_actor_that_is_no_object_gets_a_message():
    [result] = read('{"actor": "Order", "id": "42", "name": "wake", "dueIn": "1h"}')
    assert result.startswith("line 1: actor: must be an object")


def stored(cli):
    return {each["spec"]["actor"]["id"]: each for each in cli("list", "-o", "json").json()["items"]}


def test_the_page_s_file_is_checked_loaded_and_safe_to_load_again(cli, tmp_path):
    [text] = pages.blocks("how-to/load.md", "csv")
    (file := tmp_path / "rows.csv").write_text(text + "Subscription,009,renew,,\n", "utf-8-sig")
    load = ("schedule", "-f", file, "--period", "1mo", "--time-zone", "Europe/Oslo", "--due-in", "1h")
    assert (cli(*load, "--dry-run").out, stored(cli)) == ("3 checked; nothing was sent\n", {})
    assert cli(*load).out == "3 created\n"
    first = stored(cli)
    assert (first["007"]["spec"]["payload"], first["007"]["status"]["nextFireTime"]) == (
        {"plan": "pro"},
        "2030-01-31T08:00:00.000Z",
    )
    assert (cli(*load).out, stored(cli)) == ("3 replaced\n", first)
    assert cli(*load, "--if-absent", "-o", "json").json()["existing"] == 3


def test_without_a_terminal_its_progress_is_a_line_now_and_then(cli, monkeypatch):
    monkeypatch.setattr("reminders.cli.load.loading._LINE_EVERY", 1000)
    rows = "".join(f"Order,{number},wake\n" for number in range(1001))
    outcome = cli("schedule", "-f", "-", "--due-in", "1h", stdin=f"type,id,name\n{rows}")
    assert (outcome.err, outcome.out) == ("checked 1,000 rows\nsent 1,000 of 1,001 rows\n", "1,001 created\n")


def test_one_bad_row_keeps_the_whole_file_from_being_sent(cli):
    rows = "".join(f"Order,{number},wake,{'1h' if number < 1500 else chr(27)}\n" for number in range(1501))
    outcome = cli("schedule", "-f", "-", stdin=f"type,id,name,dueIn\n{rows}", code=1)
    assert "line 1502: dueIn: '\\x1b'" in outcome.err
    assert stored(cli) == {}


def test_a_row_that_the_operator_refuses_is_named_and_the_others_are_done(cli, shop):
    shop.apply("owned", dueIn="1h")
    shop.wait_for_reason("owned", "Ready", "Stored")
    outcome = cli(
        "schedule", "-f", "-", "--due-in", "1h", stdin="type,id,name\nOrder,42,owned\nOrder,7,wake\n", code=1
    )
    assert (outcome.out, set(stored(cli))) == ("1 created, 1 failed\n", {"42", "7"})
    assert "line 2: the Reminder resource 'owned' owns" in outcome.err
