import time
from datetime import datetime

import pytest

from headway.model.errors import BadInputError
from headway.model.times import as_typed, parse_time

NOW = datetime.fromisoformat("2027-01-05T10:06+01:00")  # A Tuesday.


@pytest.fixture(autouse=True)
def _central_europe(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now", "01-05T10:06+01"),
        ("+2h", "01-05T12:06+01"),
        ("14:00", "01-05T14:00+01"),
        ("9am", "01-06T09:00+01"),
        ("10:06", "01-06T10:06+01"),
        ("12am", "01-06T00:00+01"),
        ("12:30 PM", "01-05T12:30+01"),
        ("noon", "01-05T12:00+01"),
        ("today 9:00", "01-05T09:00+01"),
        ("Tomorrow  9:00", "01-06T09:00+01"),
        ("thu 14:00", "01-07T14:00+01"),
        ("tuesday 11am", "01-05T11:00+01"),
        ("tue 9am", "01-12T09:00+01"),
        ("2027-07-01 14:00", "07-01T14:00+02"),
        ("2027-07-01T14:00Z", "07-01T14:00+00"),
        ("2027-10-31T02:30", "10-31T02:30+02"),
    ],
)
def test_a_time_is_read_in_the_local_zone(text, expected):
    assert parse_time(text, NOW) == datetime.fromisoformat(f"2027-{expected}:00")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "is not a time") for text in ("", "14", "25:00", "13pm", "soon", "2027-13-01")),
        ("tomorrow", "needs a time of day"),
        ("+5", "has no unit"),
        ("2027-03-28T02:30", "clocks go forward"),
        ("2072-01-01", "more than ten years"),
    ],
)
def test_a_bad_time_is_refused_with_its_cause(text, message):
    with pytest.raises(BadInputError, match=message):
        parse_time(text, NOW)


@pytest.mark.parametrize(("evening", "hours"), [("2027-03-27 22:00", 7), ("2027-10-30 22:00", 9)])
def test_a_night_across_a_change_of_the_clocks_has_its_true_length(evening, hours):
    start = parse_time(evening, NOW)

    assert (parse_time("6:00", NOW, after=start) - start).total_seconds() == hours * 3600


@pytest.mark.parametrize(
    "moment", ["2027-01-07T14:30:00Z", "2027-10-31T00:30:07Z", "2027-10-31T01:30:00Z"]
)
def test_a_time_that_a_refusal_offers_can_be_typed_back(moment):
    offered = datetime.fromisoformat(moment)

    assert parse_time(as_typed(offered), NOW).timestamp() == offered.timestamp()
