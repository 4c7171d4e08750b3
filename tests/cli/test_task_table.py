"""The table of tasks: its columns, its order, its layout and its CSV."""

import csv

import pytest

from headway.cli.task_table import export, printing, sorting
from headway.cli.task_table.columns import Table
from headway.cli.task_table.layout import Texts
from headway.model.errors import BadInputError
from headway.model.jobs import State
from headway.model.limits import MAX_RESULT_COLUMNS
from headway.model.task_table import TablePage, TaskRow
from headway.model.task_values import LABEL_WIDTH, label


def page_of(results, used=None, first=1, **values):
    rows = [
        TaskRow(index, State.SUCCEEDED, attempts=1, elapsed=100 - index, exit_code=0, result=result)
        for index, result in enumerate(results, first)
    ]
    return TablePage(rows, values, list(values) if used is None else used)


def table_of(results, used=None, **values):
    return Table.of([page_of(results, used, **values)])


def sorted_by(table, *options):
    order = sorting.order(sorting.parse_keys(options, table), len(table.rows))
    return [table.rows[place].index for place in order]


def printed(capfd, table, *keys, wide=False):
    printing.print_whole(Texts(table), list(keys), list(range(len(table.rows))), wide)
    out, err = capfd.readouterr()
    return out.splitlines(), err


def exported(capfd, table):
    export.print_csv(table, range(len(table.rows)))
    return list(csv.DictReader(capfd.readouterr().out.splitlines()))


def test_what_diverged_and_what_is_missing_are_last_in_either_direction():
    losses = ["NaN", 0.5, None, "-Infinity", 10, "crashed", -0.25, "Infinity"]
    table = table_of([*({"loss": loss} for loss in losses), None])
    assert sorted_by(table, "loss") == [7, 2, 5, 6, 1, 4, 8, 3, 9]
    assert sorted_by(table, "-loss") == [5, 2, 7, 6, 1, 4, 8, 3, 9]


def test_values_sort_as_numbers_and_names_as_people_count():
    table = table_of([None] * 4, lr=["1e-3", "", "0.01", "2E-4"], run=["r10", "R2", "r1", "a"])
    assert sorted_by(table, "lr") == [4, 1, 3, 2]
    assert sorted_by(table, "run") == [4, 3, 2, 1]


def test_later_keys_break_ties_and_then_the_index_does():
    table = table_of([{"val": {"acc": x}} for x in (1, 2, 2, 2)], model=["b", "b", "a", "b"])
    assert sorted_by(table, "model,-val.acc") == sorted_by(table, "model", "-val.acc")
    assert sorted_by(table, "model,-val.acc") == [3, 2, 4, 1]
    assert sorted_by(table, "elapsed") == sorted_by(table, "-INDEX") == [4, 3, 2, 1]


def test_no_column_hides_another_of_its_name():
    results = [
        {"lr": 2, "elapsed": 1, "STATE": "x", "a.b": 1, "a": {"b": 2}, "x,-y": 2},
        {"lr": 1, "elapsed": 2, "x,-y": 1},
    ]
    table = table_of(results, lr=["1", "2"], INDEX=["7", "8"])
    assert list(table.columns)[:10] == [
        *("INDEX", "STATE", "lr", "values.INDEX"),
        *("result.lr", "elapsed", "result.STATE", "a.b", "a..b", "x,-y"),
    ]
    for key in ("lr", "values.lr", "elapsed", "result.elapsed"):
        assert sorted_by(table, key) == [1, 2]
    for key in ("result.lr", "ELAPSED", "x,-y"):
        assert sorted_by(table, key) == [2, 1]


def test_an_unknown_key_is_refused_with_those_that_there_are():
    table = table_of([{"loss": 1, "\x1b[2J": 2}], lr=["1"])
    with pytest.raises(BadInputError, match=r"no column 'los'.* lr, loss, \\x1b\[2J, index, "):
        sorted_by(table, "lr,los")


def test_a_key_is_passed_over_while_no_task_has_succeeded_or_has_a_result(capfd):
    rows = [TaskRow(1, State.FAILED), TaskRow(2, State.RUNNING)]
    table = Table.of([TablePage(rows, {"lr": ["2", "1"]}, ["lr"])])
    assert sorted_by(table, "loss,lr") == [2, 1]
    assert "not sorted by 'loss'" in capfd.readouterr().err
    with pytest.raises(BadInputError, match=r"No task has written to \$HEADWAY_RESULT"):
        sorted_by(table_of([None]), "loss")


def test_results_that_differ_get_room_before_those_that_do_not(capfd):
    settings = {f"setting{n}": [n] for n in range(20)}
    results = [None, *({**settings, "loss": x, "val": {"acc": -x}} for x in (1, 2))]
    (header, *_), _ = printed(capfd, table_of(results, lr=["1", "2", "3"]))
    assert {"lr", "loss", "val.acc"} <= set(header.split())


def test_a_sweep_is_its_values_and_results_without_what_only_repeats_them(capfd):
    table = table_of([{"lr": 0.001, "loss": 1 / 3}, {"lr": 0.1, "loss": 2}], lr=["1e-3", "0.1"])
    assert printed(capfd, table) == (
        [
            "INDEX  STATE      lr    loss      ELAPSED",
            "1      succeeded  1e-3  0.333333  1m39s",
            "2      succeeded  0.1   2         1m38s",
        ],
        "",
    )


def test_a_wide_sheet_fits_and_keeps_what_matters(capfd):
    values = {f"column{n}": [f"{n}a", f"{n}b"] for n in range(40)}
    results = [{f"metric{n}": 0.5 for n in range(30)}] * 2
    table = table_of(results, used=["column39"], **values)
    (header, first, _), note = printed(capfd, table, "metric29")
    assert max(len(header), len(first)) <= printing.WIDTH_OFF_A_TERMINAL
    assert {"column0", "column39", "metric0", "metric29"} <= set(header.split())
    assert note.startswith("Not shown: column1, column2, ")

    (header, first, _), note = printed(capfd, table, wide=True)
    assert set(values) | set(results[0]) <= set(header.split())
    assert not note


def test_long_values_are_cut_so_that_they_still_differ(capfd):
    reads = [f"/data/{'project/' * 20}S{n}_{'L001_' * 20}R1.fq.gz" for n in (1, 2)]
    table = table_of([{"loss": 1}] * 2, reads=reads)
    (_, *lines), _ = printed(capfd, table)
    assert max(map(len, lines)) <= printing.WIDTH_OFF_A_TERMINAL
    for number, line in enumerate(lines, 1):
        assert f"...S{number}_L001" in line
        assert "R1.fq.gz  1" in line
    assert reads[0] in printed(capfd, table, wide=True)[0][1]


def test_columns_line_up_and_control_characters_are_spelled_out(capfd):
    table = table_of([{"\x9bk": "a\nb\x1b"}, {"\x9bk": "c"}], name=["東京都", "Rome"])
    lines, _ = printed(capfd, table)
    assert lines[0].startswith("INDEX  STATE      name    \\x9bk     ELAPSED")
    assert lines[1].startswith("1      succeeded  東京都  a\\nb\\x1b  1m39s")
    assert lines[2].startswith("2      succeeded  Rome    c         1m38s")


def test_a_sorted_table_has_the_keys_and_the_widths_of_all_its_pages(capfd):
    pages = [page_of([{"loss": 1}]), page_of([{"loss": 0.123456, "late": 2}], first=2)]
    printing.print_whole(printing.gather(pages, set()), ["loss"], [1, 0], wide=False)
    assert capfd.readouterr().out.splitlines() == [
        "INDEX  STATE      loss      late  ELAPSED",
        "2      succeeded  0.123456  2     1m38s",
        "1      succeeded  1         -     1m39s",
    ]


def test_a_key_that_only_a_later_page_has_is_named(capfd):
    pages = [page_of([{"loss": 1}]), page_of([{"late": 2}], first=2)]
    printing.print_as_they_come(iter(pages), changed=set())
    out, err = capfd.readouterr()
    assert [line.split()[2] for line in out.splitlines()] == ["loss", "1", "-"]
    assert err.startswith("Not shown: late.")


@pytest.mark.parametrize(
    ("cell", "field"),
    [
        ("=1+1", "'=1+1"),
        ("+cmd|x", "'+cmd|x"),
        ("-2+3", "'-2+3"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" =1", "' =1"),
        ("a;=1", "a;'=1"),
        ("\t=1", "\\t=1"),
        ("a\r\n=1\x1b", "a\\r\\n=1\\x1b"),
        ('say "a, b"', 'say "a, b"'),
        ("-Infinity", "'-Infinity"),
        ("-0.5", "-0.5"),
        ("-1e-3", "-1e-3"),
    ],
)
def test_exported_text_stays_text_and_numbers_stay_numbers(capfd, cell, field):
    (row,) = exported(capfd, table_of([{"note": cell, cell: 1}], value=[cell]))
    assert (row["value"], row["note"], row[field]) == (field, field, "1")


def test_exported_numbers_have_all_their_digits(capfd):
    result = {"loss": -1 / 3, "step": 2**70, "best": True, "top": [1, 2], "none": None}
    (row,) = exported(capfd, table_of([result]))
    assert [row[key] for key in result] == [repr(-1 / 3), str(2**70), "true", "[1,2]", ""]
    assert (row["ELAPSED"], row["OUTCOME"]) == ("99", "")


def test_results_with_too_many_keys_between_them_are_not_exported(capfd):
    table = table_of([{f"key{n}": n} for n in range(MAX_RESULT_COLUMNS + 1)])
    with pytest.raises(BadInputError, match="Use --json"):
        exported(capfd, table)
    assert "key0" in printed(capfd, table)[0][0]


def test_a_label_is_one_short_safe_line():
    assert label({"lr": "1e-3", "note": "a\n\x1b"}) == "lr=1e-3 note=a\\n\\x1b"
    line = label({"reads": "/data/" + "x" * 500 + "/s1.fq"} | {f"c{n}": "v" for n in range(99)})
    assert len(line) <= LABEL_WIDTH + len(" ...")
    assert line.startswith("reads=/data/")
    assert "/s1.fq c0=v" in line
    assert line.endswith(" ...")
