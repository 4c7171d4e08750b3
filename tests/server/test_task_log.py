"""Which bytes of a log, and which of its streams, the web page is given."""

import pytest

from headway.model.jobs import Stream
from headway.server.views.task_log import next_range, stream_with_failure

KEPT = [range(10), range(50, 60), range(60, 65)]


@pytest.mark.parametrize(
    ("first", "last", "wanted", "skipped"),
    [
        (0, None, range(10), 0),
        (10, None, range(50, 60), 0),
        (55, 100, range(55, 60), 0),
        (0, 18, range(7, 10), 7),
        (0, 15, range(50, 60), 10),
        (4, 2, range(63, 65), 19),
    ],
)
def test_only_stored_bytes_count_towards_the_last_so_many(first, last, wanted, skipped):
    assert next_range(KEPT, first, last) == (wanted, skipped)


def test_a_log_that_ends_in_a_gap_is_read_to_its_end():
    wanted, skipped = next_range([range(10), range(90, 90)], 10, 5)

    assert (wanted.start, len(wanted), skipped) == (90, 0, 0)


@pytest.mark.parametrize(
    ("stdout", "stderr", "stream"),
    [
        (b"Error: one", b"Traceback (most recent call last):", Stream.STDERR),
        (b"FAILED test_a.py", b"100%|###| 3/3", Stream.STDOUT),
        (b"epoch 1", b"sh: 1: trian: not found", Stream.STDERR),
        (b"epoch 1", b"", Stream.STDOUT),
        (b"", b"", Stream.STDOUT),
    ],
)
def test_the_stream_that_speaks_of_an_error_has_the_failure(stdout, stderr, stream):
    assert stream_with_failure({Stream.STDOUT: stdout, Stream.STDERR: stderr}) is stream
