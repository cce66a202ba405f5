from datetime import UTC, datetime

import pytest

from shunter.base.errors import Refused
from shunter.stores.schedules import after, due, first, with_date
from shunter_schemas import NewSchedule, Schedule


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def occurrences(cron, start, count):
    schedule, time, found = (
        NewSchedule(text="x", cron=cron, timezone="Europe/Prague"),
        utc(start),
        [],
    )
    for _ in range(count):
        found.append(f"{(time := after(schedule, time)):%d %H:%M}")
    return found


def test_a_time_that_the_clocks_skip_runs_once_just_after():
    assert occurrences("30 2 * * *", "2027-03-27", 3) == ["27 01:30", "28 01:00", "29 00:30"]


def test_a_time_that_comes_twice_runs_once():
    assert occurrences("30 2 * * *", "2027-10-30", 3) == ["30 00:30", "31 00:30", "01 01:30"]
    assert occurrences("30 2 * * *", "2027-10-31T01:10", 1) == ["01 01:30"]


def test_an_hourly_schedule_keeps_its_pace_through_the_change():
    assert occurrences("0 * * * *", "2027-10-30T23:30", 3) == ["31 00:00", "31 01:00", "31 02:00"]


@pytest.mark.parametrize(("at", "hour"), [("2027-07-01T09:00", 7), ("2027-07-01T09:00-01:00", 10)])
def test_a_time_without_an_offset_is_in_the_zone(at, hour):
    assert (
        first(NewSchedule(text="x", at=at, timezone="Europe/Prague"), utc("2027-01-01")).hour
        == hour
    )


@pytest.mark.parametrize(("missed", "hour"), [("all", 1), ("latest", 4)])
def test_after_an_outage_all_or_the_latest_are_due(missed, hour):
    next_at = utc("2027-01-01T01:00")
    schedule = Schedule(id="s", text="x", cron="0 * * * *", next_at=next_at, missed=missed)
    assert due(schedule, utc("2027-01-01T04:30")).hour == hour
    assert due(schedule, utc("2027-01-01T00:59")) is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cron": "61 * * * *"}, "cron: Bad minute"),
        ({"cron": ""}, "cron: Wrong number of fields"),
        ({"cron": "0 0 30 2 *"}, "cron: Bad day-of-month"),
        ({"cron": "* * * * *", "timezone": "Europe/Prag"}, 'Did you mean "Europe/Prague"'),
        ({"cron": "* * * * *", "timezone": "../../etc/passwd"}, "Use an IANA name"),
        ({"at": "2020-01-01T00:00"}, "is past"),
        ({"at": "9999-12-31T23:59-05:00"}, "too far ahead"),
    ],
)
def test_a_schedule_that_can_never_run_is_refused(fields, words):
    with pytest.raises(Refused, match=words):
        first(NewSchedule(text="x", **fields), utc("2027-01-01"))


def test_by_default_only_the_latest_of_a_years_missed_occurrences_is_due():
    schedule = Schedule(id="s", text="x", cron="* * * * * *", next_at=utc("2026-01-01"))
    assert due(schedule, utc("2027-01-01T04:30:07.5")) == utc("2027-01-01T04:30:07")


@pytest.mark.parametrize(
    ("at", "meant"),
    [("9:00", "2027-01-02T09:00:00"), ("14:30", "2027-01-01T14:30:00"), ("25:00", "25:00")],
)
def test_a_time_of_day_is_the_next_one_in_its_zone(at, meant):
    assert with_date(at, "America/New_York", utc("2027-01-01T15:00")) == meant
