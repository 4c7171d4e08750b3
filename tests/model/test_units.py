from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway.model.errors import BadInputError
from headway.model.indexes import Indexes
from headway.model.names import parse_reference
from headway.model.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("15m", 900),
        ("1h30m", 5400),
        ("1H 30M", 5400),
        ("2d", 172_800),
        ("0.5s", 0.5),
        ("250ms", 0.25),
        ("01:30:00", 5400),
        ("2-12:00:00", 216_000),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [("512M", 512 << 20), ("4G", 4 << 30), ("4GiB", 4 << 30), ("4gb", 4 << 30), ("1.5k", 1536)],
)
def test_sizes_are_binary(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
def test_a_bare_number_is_refused(parse):
    with pytest.raises(BadInputError, match="has no unit"):
        parse("90")


@pytest.mark.parametrize("text", ["", "-5s", "1:30", "infs", "1e3s", "5 parsecs", "99999d"])
def test_bad_durations_are_refused(text):
    with pytest.raises(BadInputError):
        parse_duration(text)


@given(st.integers(1, 10**8), st.integers(1, 2**50))
def test_what_is_written_can_be_read_back(seconds, size):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize("parse", [parse_duration, parse_size, Indexes.parse, parse_reference])
@given(st.text() | st.text("0123456789:-,. hmsGlast"))
def test_any_text_gives_a_value_or_a_clear_error(parse, text):
    with suppress(BadInputError):
        assert parse(text) is not None
