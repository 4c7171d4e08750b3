import datetime
import zipfile

import openpyxl
import pytest
import xlwt

from headway.client.sweeps import read_lines, read_rows
from headway.model.errors import BadInputError
from headway.model.limits import MAX_WORKBOOK_BYTES
from tests.client.workbooks import write_ods, write_xls, write_xlsx

pytestmark = pytest.mark.filterwarnings("ignore::headway.HeadwayWarning")

WRITERS = [write_xlsx, write_xls, write_ods]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.book"


@pytest.mark.parametrize("write", WRITERS)
def test_a_sheet_reads_as_its_table_would(path, write):
    rows = [
        ["Runs of May"],
        [],
        ["#Name", "seed", "lr", "note"],
        [" Zoë ", 3, 0.1 + 0.2, 'a "b"\nc'],
        ['#"skipped', 4, 1, "x"],
        ["007", 10**15, 1e-5],
    ]
    write(path, runs=rows, empty=[])

    assert read_rows(path, ["name", "seed"]) == (
        ["Name", "seed", "lr", "note"],
        [["Zoë", "3", "0.3", 'a "b"\nc'], ["007", "1000000000000000", "1e-05", ""]],
    )


@pytest.mark.parametrize("write", WRITERS)
def test_of_several_sheets_one_must_be_named(path, write):
    write(
        path, first=[["a"], [1]], second=[[], [], [None, "a", "b"], [None, 2, 3], [None, 4, 5, 6]]
    )

    with pytest.raises(
        BadInputError, match=r"sheets 'first' and 'second'. Choose one with --sheet"
    ):
        read_rows(path, ["a"])
    with pytest.raises(BadInputError, match=r"no sheet 'third'. It has 'first' and 'second'"):
        read_rows(path, ["a"], sheet="third")
    with pytest.raises(BadInputError, match=r"row 5: .* Name each column"):
        read_rows(path, ["a"], sheet="second")
    assert read_rows(path, ["a"], sheet="FIRST").rows == [["1"]]


def test_dates_times_and_truths_are_written_plainly(path):
    day = datetime.date(2026, 1, 2)
    values = [day, datetime.datetime(2026, 1, 2, 3, 4), datetime.timedelta(hours=30), True]
    write_xlsx(path, runs=[[*"abcd"], values])

    assert read_rows(path).rows == [["2026-01-02", "2026-01-02 03:04:00", "30:00:00", "TRUE"]]


@pytest.mark.parametrize("cell", ["#N/A", "=A2+1"])
def test_an_error_or_a_formula_with_no_value_is_not_taken_for_an_empty_cell(path, cell):
    write_xlsx(path, runs=[["a", "b"], [1, cell]])

    assert read_rows(path, ["a"]).rows == [["1", ""]]
    with pytest.raises(BadInputError, match="row 2: its b is empty, or is an error"):
        read_rows(path, ["b"])


def test_a_row_of_totals_is_refused(path):
    write_xlsx(path, runs=[["a", "b"], ["x", 0.1], ["y", 0.2], ["Total", 0.1 + 0.2]])

    with pytest.raises(BadInputError, match="row 4: the row is labelled Total"):
        read_rows(path, ["a"])


def test_a_cell_in_the_far_corner_is_refused(path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["CL1000000"] = "a", "b"
    book.save(path)

    with pytest.raises(BadInputError, match="a cell lies far outside the table"):
        read_rows(path)


def test_a_workbook_that_unpacks_to_too_much_is_refused(path):
    write_xlsx(path, runs=[["a"], [1]])
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("padding", "w") as member,
    ):
        for _ in range(MAX_WORKBOOK_BYTES >> 20):
            member.write(bytes(1 << 20))

    with pytest.raises(BadInputError, match="unpacks to more than the limit of 256M"):
        read_rows(path)


@pytest.mark.parametrize("content", [b"PK\x03\x04...", b"\xd0\xcf\x11\xe0..."])
def test_a_damaged_workbook_is_named_as_one(path, content):
    path.write_bytes(content)

    with pytest.raises(BadInputError, match="Save the sheet as CSV"):
        read_rows(path)
    with pytest.raises(BadInputError, match="use --each-row"):
        read_lines(path)


def test_a_row_that_is_only_an_error_is_not_skipped_as_blank(path):
    write_xlsx(path, runs=[["s"], ["a"], ["#N/A"], ["b"]])

    with pytest.raises(BadInputError, match="row 3: it is empty, or is an error"):
        read_rows(path, {"s"})


def test_an_error_in_the_old_format_is_not_taken_for_an_empty_cell(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("runs")
    for row, column, value in ((0, 0, "a"), (0, 1, "b"), (1, 0, "x")):
        sheet.write(row, column, value)
    sheet.row(1).set_cell_error(1, "#N/A!")
    book.save(path)

    with pytest.raises(BadInputError, match="row 2: its b is empty, or is an error"):
        read_rows(path, {"b"})


def test_a_total_that_was_never_calculated_is_refused(path):
    write_xlsx(path, runs=[["s", "n"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]])

    with pytest.raises(BadInputError, match="row 4: the row is labelled Total"):
        read_rows(path, {"s"})
