"""What is worked out from ranges and axes agrees with going through every task."""

import random

from msgspec import json

from headway.model.indexes import Indexes
from headway.model.partners import Partners
from headway.model.row_pages import PAGE_BYTES, PAGE_ROWS, RowPages, TextRows, pack_texts
from headway.store import to_format_3


def some_indexes(chance):
    firsts = [chance.randrange(60) for _ in range(chance.randint(1, 3))]
    return Indexes.parse(
        ",".join(f"{x}-{x + chance.randrange(40)}:{chance.randint(1, 7)}" for x in firsts)
    )


def test_ranges_are_compared_as_their_indexes_would_be():
    chance = random.Random(0)
    for _ in range(2000):
        ours, theirs = some_indexes(chance), some_indexes(chance)
        values = bytes(range(len(theirs)))
        assert theirs.select(values, ours) == bytes(theirs.position(x) for x in ours if x in theirs)
        assert ours.first_not_in(theirs) == next((x for x in ours if x not in theirs), None)


def test_listed_partners_are_read_both_ways():
    partners = Partners.listed([4, 1, 4, 2], their_tasks=5)
    assert [*partners] == [partners.of(index) for index in (1, 2, 3, 4)] == [4, 1, 4, 2]
    assert [partners.waiting_for(x) for x in range(7)] == [[], [2], [4], [], [1, 3], [], []]
    assert partners.select(b"abcde") == b"dadb"


def test_packed_rows_read_as_they_were_given():
    for count in (0, 1, PAGE_ROWS, 2 * PAGE_ROWS + 1):
        rows = [[b"%d" % number, b"\xff"] for number in range(count)]
        packed = RowPages.of(rows)
        assert [*packed] == [packed[position] for position in range(count)] == rows
        assert pack_texts([*TextRows(packed)]) == packed != [*rows, [b"more", b""]]


def test_only_a_page_of_one_row_is_larger_than_the_limit():
    widths = [1, 2 * PAGE_BYTES, *[PAGE_BYTES // 3] * 10, *[1] * 300, *[PAGE_BYTES // 100] * 300]
    rows = [[b"%d" % number, bytes(width)] for number, width in enumerate(widths)]

    packed = RowPages.of(rows)

    assert [first for first, page in packed.pages.items() if len(page) > PAGE_BYTES] == [1]
    assert len(packed.pages) < 40
    assert [packed[position] for position in reversed(range(len(rows)))] == rows[::-1]
    assert [*packed] == rows


def test_partners_that_format_2_stored_are_converted():
    spec = {"partners": {"7": [4, 1, 4, 2]}}
    to_format_3._spec(spec)
    converted = json.decode(json.encode(spec["partners"]), type=dict[int, Partners])
    assert converted == {7: Partners.listed([4, 1, 4, 2], their_tasks=4)}
