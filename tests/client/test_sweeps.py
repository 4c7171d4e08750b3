import pytest

from headway.client.sweeps import read_lines, read_rows
from headway.model.errors import BadInputError, HeadwayWarning
from headway.model.limits import MAX_SWEEP_FILE_BYTES
from headway.model.requests import Binary

pytestmark = pytest.mark.filterwarnings("ignore::headway.HeadwayWarning")

CLEAN = "city,dose\nKöln,010\nSão Paulo,1e-3\n"
ROWS = [["Köln", "010"], ["São Paulo", "1e-3"]]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "runs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("wanted", [(), ("dose",)])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", ";").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n") + ",\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Doses by city\n\n" + CLEAN,
        "Doses;\n;\n" + CLEAN.replace(",", ";"),
        '"city","dose"\n"Köln","010"\n"São Paulo","1e-3"\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, content, wanted):
    assert read_rows(saved(content), wanted) == (["city", "dose"], ROWS)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("a;b\n0,1;0,2\n", [["0,1", "0,2"]]),
        ("a\nx;y\nz;w\n", [["x;y"], ["z;w"]]),
        ('a,b\n x ,"two\nlines"\n', [[" x ", "two\nlines"]]),
        ("a,b\n=1+1,\n", [["=1+1", ""]]),
        (",b\n0,x\n", [["0", "x"]]),
        ('a,b\n5" disk,x\n', [['5" disk', "x"]]),
    ],
)
def test_values_stay_as_typed(saved, content, rows):
    assert read_rows(saved(content), ("a", "b")).rows == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n\n3\n", "line 4: the row has 1 value"),
        ('a,b\n"1\n1",2\n3,4,5\n', "line 4: the row has 3 values"),
        ("a b\n1,2\n3,4\n", "line 2: the row has 2 values"),
        ("a\n1,2\n3,4\n", "line 2: the row has 2 values"),
        ("a,b,A \n1,2,3\n", "line 1: the column 'A' is repeated"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote is opened"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3: the header is repeated"),
        ("a,b\n", "line 1: there is a header and no row"),
        ("a,b\n1,2\n3,Привет\n".encode("cp1251"), "line 3: its encoding"),
        ("a,b\n1,東京\n".encode("shift_jis"), "line 2: its encoding"),
        ("a,b\n1,Müller\n".encode("mac_roman"), "line 2: its encoding"),
        ("a,b\n1,é\n".encode() + "2,é\n".encode("cp1252"), "line 2: its encoding"),
        (b"\xef\xbb\xbfa,b\n1,\xff\n", "line 2: its encoding"),
        (b"a,b\n1,\0\n", "line 2: it has a NUL"),
        (b"PK\x03\x04...", "line 1: it is a spreadsheet"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(saved, content, message):
    with pytest.raises(BadInputError, match=f"runs.csv, {message}"):
        read_rows(saved(content), ("a",))


def test_lines_keep_their_bytes_and_lose_only_their_ends(saved):
    table = read_lines(saved(b" a,b \r\n\r\ncaf\xe9.txt\nlast"))

    assert table.rows == [[" a,b "], [Binary(b"caf\xe9.txt")], ["last"]]


def test_lines_from_notepad(saved):
    assert read_lines(saved("é\r\nb\r\n".encode("utf-16"))).rows == [["é"], ["b"]]


def test_a_file_beyond_the_limit_is_refused(saved):
    path = saved(b"")
    with open(path, "wb") as file:
        file.truncate(MAX_SWEEP_FILE_BYTES + 1)

    with pytest.raises(BadInputError, match="limit of 64M"):
        read_lines(path)


def test_spaces_around_a_value_that_is_used_are_kept_with_a_warning(saved):
    path = saved("city, dose\nKöln, 010\n")

    with pytest.warns(HeadwayWarning, match="line 2: dose is ' 010'"):
        assert read_rows(path, ["dose"]).rows == [["Köln", " 010"]]


def test_a_value_that_the_command_happens_to_name_does_not_make_its_row_the_header(saved):
    table = read_rows(saved("id,kind\n1,train\n2,label\n3,test\n"), ["label"])

    assert (table.columns, len(table.rows)) == (["id", "kind"], 3)
