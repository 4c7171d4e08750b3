import pytest

from headway.model.row_pages import RowPages


def test_a_few_wide_rows_are_not_hidden_by_many_narrow_ones():
    rows = [[b"a"]] * 10_000 + [[bytes(300_000)]] * 3 + [[b"a"]] * 10_000

    assert RowPages.of(rows).widest_bytes == pytest.approx(300_000, rel=0.01)


def test_no_rows_have_no_width():
    assert RowPages.of([]).widest_bytes == 0
