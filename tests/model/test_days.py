"""`days` against dateutil's rrule."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice

import pytest
from dateutil import rrule
from hypothesis import given, settings
from hypothesis import strategies as st

from reminders.model import edits
from reminders.model.days import WEEKDAYS, describe
from reminders.model.errors import InvalidSpec
from reminders.model.parsing import parse, validate
from reminders.model.schedule import NEVER
from reminders.model.ticks import Timetable
from reminders.model.times import END_OF_TIME, format_time, to_millis
from tests.entries import NOW, at, entry, key, spec
from tests.model.test_calendar import ZONES, instant_of

ITEMS = {
    "last": {"bymonthday": -1},
    "first weekday": {"byweekday": range(5), "bysetpos": 1},
    "last weekday": {"byweekday": range(5), "bysetpos": -1},
    "Mon-Fri": {"byweekday": range(5)},
    "Fri-Mon": {"byweekday": (4, 5, 6, 0)},
    **{
        str(day): {"bymonthday": range(min(day, 28), day + 1), "bysetpos": -1}
        for day in (1, 15, 28, 29, 30, 31)
    },
    **{name: {"byweekday": number} for number, name in enumerate(WEEKDAYS)},
    **{f"first {name}": {"byweekday": rrule.weekday(number, 1)} for number, name in enumerate(WEEKDAYS)},
    **{f"last {name}": {"byweekday": rrule.weekday(number, -1)} for number, name in enumerate(WEEKDAYS)},
}
lists = st.lists(st.sampled_from(sorted(ITEMS)), min_size=1, max_size=3)


def readings(items, start):
    dates = rrule.rruleset()
    for item in items:
        # From the start of the month, since rrule counts positions only among the days after its start.
        dates.rrule(rrule.rrule(rrule.MONTHLY, start.replace(day=1), **ITEMS[item]))
    return (each for each in dates if each >= start)


def schedule_of(days, start, zone="UTC"):
    return parse(spec(dueAt=f"{start:%Y-%m-%d %H:%M}", period="1d", days=days, timeZone=zone)).schedule(NOW)


@settings(max_examples=150)
@given(
    items=lists,
    day=st.dates(date(2012, 1, 1), date(2025, 1, 1)),
    minute=st.sampled_from([0, 30, 150, 540, 1439]),
    zone=st.sampled_from([zone for zone in ZONES if zone != "America/Vancouver"]),
)
def test_ticks_are_rrule_s_at_the_local_time_of_the_first_due_time(items, day, minute, zone):
    start = datetime.combine(day, datetime.min.time()) + timedelta(minutes=minute)
    schedule = schedule_of(",".join(items), start, zone)
    for tick, reading in enumerate(islice(readings(items, start), 14)):
        instant = instant_of(reading, zone)
        assert schedule.instant(tick) == instant
        assert (schedule.ticks_until(instant - 1), schedule.ticks_until(instant)) == (tick, tick + 1)


@settings(max_examples=8)
@given(items=lists, year=st.sampled_from([1990, 2090, 2390]))
def test_counts_across_centuries(items, year):
    start = datetime(year, 2, 27, 9)  # noqa: DTZ001
    schedule, tick = schedule_of(",".join(items), start), 1500
    instant = to_millis(next(islice(readings(items, start), tick, None)).replace(tzinfo=UTC))
    assert (schedule.instant(tick), schedule.ticks_until(instant)) == (instant, tick + 1)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_ticks_end_with_the_calendar(zone):
    schedule = schedule_of("Mon-Fri", datetime(2030, 1, 1, 23), zone)  # noqa: DTZ001
    count = schedule.ticks_until(END_OF_TIME)
    assert schedule.instant(count - 1) < NEVER == schedule.instant(count) == schedule.instant(2**63)
    assert 2_079_000 < count < 2_080_000


def test_tick_count_and_missed_leave_out_the_other_dates():
    # 5 January 2030 is a Saturday.
    timetable = Timetable(entry(dueAt="2030-01-05T09:00Z", period="1d", days="Mon-Fri", count=7))
    assert format_time(timetable.owed) == "2030-01-07T09:00:00.000Z"
    firing = timetable.next_firing(at("2030-01-13T12:00Z"))
    assert (format_time(firing.scheduled_at), firing.tick, firing.missed) == (
        "2030-01-11T09:00:00.000Z",
        4,
        4,
    )
    assert (
        format_time(timetable.next_firing(at("2040-01-01T00:00Z")).scheduled_at) == "2030-01-15T09:00:00.000Z"
    )


@pytest.mark.parametrize("start", [{"dueAt": "2030-01-05T09:00Z"}, {"dueIn": "4d9h"}])
@pytest.mark.parametrize(
    ("days", "due"), [(" monday - FRIDAY", "07"), ("Mon,Tue-Fri", "07"), ("Sat", "05"), (None, "05")]
)
def test_editing_it_reschedules_and_respelling_it_does_not(start, days, due):
    before = entry(period="1d", days="Mon-Fri", **start)
    terms = edits.Terms(restart=False)
    after = edits.schedule(before, key(), parse(spec(period="1d", days=days, **start)), NOW, terms)
    assert format_time(Timetable(after).owed) == f"2030-01-{due}T09:00:00.000Z"
    assert after.has_schedule_of(before) == (due == "07")


def test_it_is_described_in_its_usual_spelling():
    assert (
        describe("monday\N{EN DASH}FRIDAY, 01 ,LAST  Week day,lastFri,1")
        == "Mon-Fri, 1, last weekday, last Fri"
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *(
            ({"days": days}, "is not a day such as")
            for days in ("", "Mon,", "0", "32", "1 5", "Mon Fri", "second Tue")
        ),
        ({"days": "1-5"}, "could be dates or weekdays"),
        ({"days": "Mon," * 100}, "the limit is 256"),
        *(({"days": "Mon", "period": period}, "needs period: 1d") for period in ("24h", "2d", "1w", None)),
    ],
)
def test_refusals(fields, cause):
    with pytest.raises(InvalidSpec, match=f"^days: .*{cause}"):
        validate(spec(**{"dueIn": "1h", "period": "1d"} | fields), NOW)


def test_an_end_before_the_first_of_the_days_is_refused():
    with pytest.raises(InvalidSpec, match="before the first of its days"):
        validate(spec(dueAt="2030-01-05T09:00Z", endAt="2030-01-06T09:00Z", period="1d", days="Mon"), NOW)
