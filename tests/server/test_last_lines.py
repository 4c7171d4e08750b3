import asyncio

from hypothesis import given
from hypothesis import strategies as st

from headway.server.services.log_sources import LONGEST_PROGRESS_BAR_BYTES, start_of_last_lines


def search(data, lines, kept=None):
    """Where the last lines begin, and how many bytes were read to find that."""
    sizes = []

    async def read(block):
        sizes.append(len(block))
        return data[block.start : block.stop]

    return asyncio.run(start_of_last_lines(read, kept or [range(len(data))], lines)), sum(sizes)


@given(
    st.lists(st.sampled_from([b"\n", b"\r", b"\0\xff", b"x" * 8191])).map(b"".join),
    st.integers(1, 6),
)
def test_the_last_lines_are_those_that_tail_prints(data, lines):
    wanted = data.removesuffix(b"\n").split(b"\n")[-lines:]

    start, _ = search(data, lines)

    assert data[start:].removesuffix(b"\n") == b"\n".join(wanted)


def test_no_lines_begin_at_the_end():
    assert search(b"a\nb", 0) == (3, 0)


def test_only_the_end_of_a_long_log_is_read():
    data = b"line\n" * 4_000_000

    start, read = search(data, 3)

    assert start == len(data) - 15
    assert read < 10_000


def test_the_search_ends_at_a_progress_bar_that_fills_the_log():
    data = b"begun\n" + b"\r50%" * 5_000_000 + b"\ndone\n"

    start, read = search(data, 10)

    assert data[start:].startswith(b"50%\r")
    assert read < 3 * LONGEST_PROGRESS_BAR_BYTES


def test_a_long_line_that_is_no_progress_bar_is_whole():
    assert search(b"a\n" + b"x" * 5_000_000 + b"\n", 1)[0] == 2


def test_lines_are_counted_across_what_a_bounded_log_has_left_out():
    data = b"a\nb\n" + b"\n" * 10 + b"c\nd\n"

    assert search(data, 3, kept=[range(4), range(14, 16), range(16, 18)])[0] == 2
