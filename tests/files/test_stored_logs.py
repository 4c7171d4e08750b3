import errno
import os
import random
import re
from contextlib import closing

import pytest

from headway.files import stored_logs
from headway.files.stored_logs import SHORT_LOG_BYTES, LogWriter, Unread
from headway.model.commands import LogLimits

BOUND = 1 << 20
LIMITS = LogLimits(size=BOUND, keep_free=4 << 20)
GAP = rb"\n\[headway: \S+ of output is left out here\]\n"
STREAM = b"".join(b"%07d\n" % line for line in range(600_000))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "0" / "1.1.stdout")


def write(path, start, end, unread=None):
    """As the server does, which remembers nothing between two pieces."""
    with closing(LogWriter(path, LIMITS, lambda: unread)) as log:
        log.resume()
        log.write(start, STREAM[start:end])
    return log


def read(path, offset=0):
    whole = b""
    while True:
        data, offset, _ = stored_logs.read(path, offset, 100_000)
        if not data:
            return whole
        whole += data


def on_disk(tmp_path):
    return sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())


def leave_free(monkeypatch, free):
    disk = os.statvfs_result((1, 1, 1 << 40, free, free, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: disk)


def test_a_log_of_just_its_bound_is_whole(path):
    write(path, 0, BOUND)

    assert read(path) == STREAM[:BOUND]


@pytest.mark.parametrize("seed", range(4))
def test_a_long_log_keeps_its_start_and_its_end_however_it_is_sent(path, tmp_path, seed):
    dice, end = random.Random(seed), 0
    while end < len(STREAM):
        again = min(dice.choice([0, 0, 5, 900_000]), end)
        size = dice.choice([1, 5000, 70_000, 70_000, 1 << 20])
        write(path, end - again, end + size)
        end += size
        assert on_disk(tmp_path) <= BOUND

    head, tail = re.split(GAP, read(path))
    assert (head, tail) == (STREAM[: BOUND // 2], STREAM[-len(tail) :])
    assert len(tail) >= BOUND * 7 // 16
    assert stored_logs.end_of(path) == len(STREAM)


def test_the_marker_says_how_much_is_left_out(path):
    write(path, 0, 4 * BOUND)

    assert b"\n[headway: 3M of output is left out here]\n" in read(path)


def test_a_follower_that_keeps_up_misses_nothing(path):
    followed, offset = b"", 0
    with closing(LogWriter(path, LIMITS, lambda: None)) as log:
        for start in range(0, len(STREAM), 300_000):
            log.write(start, STREAM[start : start + 300_000])
            data, offset, _ = stored_logs.read(path, offset, BOUND)
            followed += data

    assert followed == STREAM


def test_a_piece_that_would_leave_a_hole_is_refused(path):
    write(path, 0, 2 * BOUND)

    with pytest.raises(OSError, match="stdout"):
        write(path, 2 * BOUND + 1, 3 * BOUND)


def test_what_a_reader_has_not_taken_is_kept_and_its_task_waits(path, tmp_path):
    assert not write(path, 0, BOUND - 1, Unread(0, is_busy=True)).is_ahead
    assert write(path, 0, 2 * BOUND, Unread(0, is_busy=True)).is_ahead
    assert not write(path, 0, 3 * BOUND, Unread(0, is_busy=False)).is_ahead
    assert read(path) == STREAM[: 3 * BOUND]

    assert not write(path, 0, 3 * BOUND + 8, Unread(3 * BOUND, is_busy=True)).is_ahead
    assert on_disk(tmp_path) <= BOUND


def test_a_log_is_short_while_its_disk_has_little_room(path, tmp_path, monkeypatch):
    leave_free(monkeypatch, 3 << 20)
    for start in range(0, BOUND, 8192):
        write(path, start, start + 8192)

    head, tail = re.split(GAP, read(path))
    assert (head, tail) == (STREAM[: len(head)], STREAM[BOUND - len(tail) : BOUND])
    assert SHORT_LOG_BYTES // 2 < on_disk(tmp_path) <= SHORT_LOG_BYTES


def test_no_log_takes_the_last_room_and_it_goes_on_once_there_is_more(path, tmp_path, monkeypatch):
    write(path, 0, 80)
    leave_free(monkeypatch, 1 << 19)
    write(path, 80, 1000)
    write(path, 1000, 2000)
    assert (on_disk(tmp_path), re.split(GAP, read(path))) == (80, [STREAM[:80], b""])
    with pytest.raises(OSError, match="No space"):
        write(path, 2000, 3000, Unread(0, is_busy=True))

    leave_free(monkeypatch, 1 << 30)
    write(path, 2000, 3000)

    assert re.split(GAP, read(path)) == [STREAM[:80], STREAM[2000:3000]]


@pytest.mark.parametrize(
    ("quota", "sent", "head", "tail"),
    [(300_000, 400_000, 150_000, SHORT_LOG_BYTES // 2), (100, 1000, 100, 0), (0, 1000, 0, 0)],
)
def test_a_log_that_meets_a_quota_gives_room_back_and_keeps_what_it_can(
    path, tmp_path, monkeypatch, quota, sent, head, tail
):
    pwrite = os.pwrite

    def within_quota(file, data, offset):
        if (left := quota - on_disk(tmp_path)) <= 0:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return pwrite(file, data[:left], offset)

    monkeypatch.setattr(os, "pwrite", within_quota)
    write(path, 0, sent)

    assert re.split(GAP, read(path)) == [STREAM[:head], STREAM[sent - tail : sent]]
