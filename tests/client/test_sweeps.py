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
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-32"),
        CLEAN.replace(",", " ,\N{NO-BREAK SPACE}"),
        "# Doses, by city; it's \"May\n" + CLEAN + "  # the end\n",
        "#" + CLEAN.replace("\n", "\n#q2:types,numeric\n", 1),
        "# The dose of each city\n#" + CLEAN.replace(",", "\t"),
        "# " + CLEAN,
        "city       dose\nKöln        010\nSão Paulo  1e-3\n",
        'city dose\nKöln 010\n"São Paulo" 1e-3\n',
        "```\n" + CLEAN + "```\n",
        "[Header],\ndose,high\n\n[Reads]\n151\n[Data],,\n" + CLEAN + "[Other]\nx,y\n1,2\n",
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
        ('a,b\n x , " two\r\n#lines" \n', [["x", " two\n#lines"]]),
        ('a,b\n"#1",#2\n\t,x±y # z\n', [["#1", "#2"], ["", "x±y # z"]]),
        ("a\nJohn Smith\nJane Doe\n", [["John Smith"], ["Jane Doe"]]),
        ('"a"\nJohn Smith\n', [["John Smith"]]),
        ("a\n[x]\n-\n", [["[x]"], ["-"]]),
        ("a,b\nx,1\nSum,2\n", [["x", "1"], ["Sum", "2"]]),
        ('a,b\nx,1\n"Total",1\n', [["x", "1"], ["Total", "1"]]),
        ("a,b,,\n1,2,,a note\n", [["1", "2"]]),
        ("a,b\n=1+1,\n", [["=1+1", ""]]),
        (",b\n0,x\n", [["0", "x"]]),
        ('a,b\n5" disk,x\n', [['5" disk', "x"]]),
    ],
)
def test_values_stay_as_typed(saved, content, rows):
    assert read_rows(saved(content), ("a", "b")).rows == rows


@pytest.mark.parametrize(
    ("content", "column", "values"),
    [
        ("sample\treads\ns1\ts1.fq\n#s2\ts2.fq\ns3\ts3.fq\n", "reads", "s1.fq s3.fq"),
        ("sample\treads\n# second batch\ns1\ts1.fq\n", "reads", "s1.fq"),
        ("#SampleID\tx\n#q2:types\tcategorical\ns1\ta\n", "sampleid", "s1"),
        ("#SampleID\tx\ns1\ta\n", "#sampleid", "s1"),
        ('"#SampleID","x"\n"s1","a"\n', "sampleid", "s1"),
        ("# reads,sample\nsample,reads\ns1,s1.fq\n", "reads", "s1.fq"),
        ("## VCF\n" * 500 + "#CHROM\tPOS\n1\t5\n", "pos", "5"),
        ("lr seed\n0.1 7\n0.2 8\n", "lr", "0.1 0.2"),
        ("# lr seed\n0.1 7\n0.2 8\n", "seed", "7 8"),
        ("My first sweep of May\nlr seed\n0.1 7\n", "lr", "0.1"),
        ("lr\t\tseed  n\n0.1\t7 1\n", "seed", "7"),
        ("learning rate   seed\n0.1             7\n", "learning rate", "0.1"),
        ("lr seed      name\n 1    7 otherwise\n", "name", "otherwise"),
        ("name  seed\nfar-too-long 7\n", "seed", "7"),
        ("name    note    seed\nx               7\ny       a b     8\n", "seed", "7 8"),
        ("name    seed    note\nx       7\n", "seed", "7"),
        ("| lr | seed |\n|---|---:|\n| 0.1 | 7 |\n", "lr", "0.1"),
        ("lr\tseed\nA\t0.1\t7\nB\t0.2\t8\n", "lr", "0.1 0.2"),
        ("lr\tseed\nA\t0.1\t7\nB\t0.2\t8\n", "rowname", "A B"),
        ("lr\nA\t0.1\nB\t0.2\n", "lr", "0.1 0.2"),
        ('"lr" "seed"\n"A" 0.1 7\n"B" 0.2 8\n', "lr", "0.1 0.2"),
        ('"lr"\n"A" 0.1\n"B" 0.2\n', "lr", "0.1 0.2"),
        ('"lr","seed"\n"A",0.1,7\n', "seed", "7"),
        ("lr seed\n1 0.1 7\n3 0.2 8\n", "lr", "0.1 0.2"),
        ("   lr seed\nA 0.1    7\nB 0.2    8\n", "lr", "0.1 0.2"),
        ("         name  age\n0  John Smith   30\n1         Ann    4\n", "age", "30 4"),
        ("\tgroup\ns1\tcase\ns2\tcontrol\n", "rowname", "s1 s2"),
        ('"","lr"\n"1",0.1\n', "rowname", "1"),
        ("sample\treads\tadapter\ns1\ts1.fq\n", "reads", "s1.fq"),
        ("a,b\n1,2,\n3,4,\n", "a", "1 3"),
        (
            "[Header],\n" + "Key,v\n" * 200 + "[Data],\nSample_ID,Well\nS1,A1\nS2,A2\n",
            "sample_id",
            "S1 S2",
        ),
        ("Run,5,May,Ann\nsample,reads\ns1,x\n", "sample", "s1"),
        ("lr sweep\nlr seed\n0.1 7\n", "lr", "0.1"),
        ("first name  city\nAnn         New York\n", "first name", "Ann"),
        ("first name  city\nAnn Lee     Rome\n", "city", "Rome"),
        ("Sample list\nsample\ns1\n", "sample", "s1"),
        ("a,b\n1,Köln\n".encode("cp1252"), "a", "1"),
        ("a,größe\n1,2\n".encode("cp1252"), "a", "1"),
    ],
)
def test_each_value_is_in_its_own_column(saved, content, column, values):
    columns, rows = read_rows(saved(content), [column])

    place = [name.lower() for name in columns].index(column)
    assert [row[place] for row in rows] == values.split()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("b,c,a\n1,2,3\n\n4,5\n", "line 4: the row has 2 values.*The command uses a"),
        ('a,b\n"1\n1",2\n3,4,5\n', "line 4: the row has 3 values"),
        ("a,b\n1,5,x\n2,5,y\n", "line 2: the row has 3 values"),
        ("a\n1,2\n3,4\n", "line 2: the row has 2 values"),
        ("a b\nJohn Smith 30\nJane Doe 25\n", "line 2: the row has 3 values.*Quote"),
        ("a           b\nJohn Smith\n", "line 2: its words do not line up"),
        ("a\tb\nx\t1\ny 2\n", "line 3: the row has 1 value.*with a tab"),
        ("a,b\nx,1\ny;2\n", "line 3: the row has 1 value"),
        ("b\t\ta\tc\nlong\t1\t2\n", "line 2: .*one separator between"),
        ("a\tb\nx\t1\t2\ny\t3\n", "line 2: the row has 3 values"),
        ("a,b,A \n1,2,3\n", "line 1: the column 'A' is repeated"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote is opened"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3: the header is repeated"),
        ("a,b\n", "line 1: there is a header and no row"),
        ("id,kind\n1,train\n2,a\n3,test\n", "line 3: it has names that the command uses"),
        ("a,b\n,kg\nx,1\n", "line 2: this looks like a row of units"),
        ("a,b,c\nx,1,2\n\nExported by Ann today\n", "line 4: .* like a note"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4: .*Put # before it or, .*quote its label"),
        ("a;b\nx;1.000,5\ny;2,25\nSUM:;1.002,8\n", "line 4: the row is labelled SUM:"),
        ("b,c,a\n,x,1\n,y,2\n,Grand total,3\n", "line 4: the row is labelled"),
        ("b,a\n1,2\n3,Dvořák\n".encode("cp1250"), "line 3: its a has bytes.*--encoding"),
        ("b,a\n1,東京\n".encode("shift_jis"), "line 2: its a has bytes"),
        (b"\xef\xbb\xbfa,b\n\xff,1\n", "line 2: its a has bytes"),
        ("ä,b\n1,2\n".encode("cp1252"), "line 1: the header has bytes"),
        ("a\n1\n".encode("utf-16") + b"\x00", "line 3: it is not utf-16"),
        (b"a,b\n1,\0\n", "line 2: it has a NUL"),
        ("a,b\n1,2\n".encode("utf-16-be"), "line 1: it has a NUL.*--encoding"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(saved, content, message):
    with pytest.raises(BadInputError, match=f"runs.csv, {message}"):
        read_rows(saved(content), ("a",))


@pytest.mark.parametrize("encoding", ["cp1250", "iso-8859-2", "utf-16-be"])
def test_an_encoding_that_is_named_is_used(saved, encoding):
    path = saved("name\nDvořák\n".encode(encoding))

    assert read_rows(path, ["name"], encoding=encoding).rows == [["Dvořák"]]
    assert read_lines(path, encoding).rows == [["name"], ["Dvořák"]]


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_a_name_that_is_no_encoding_is_refused(saved, encoding):
    with pytest.raises(BadInputError, match="is not an encoding"):
        read_rows(saved(CLEAN), encoding=encoding)


def test_skipped_comments_are_counted(saved):
    with pytest.warns(HeadwayWarning, match="skipped 3 lines beginning with #"):
        read_rows(saved("# one\n#a,b\n#two\n1,2\n# three\n"), ["a"])


def test_a_comment_that_mentions_a_name_is_no_header(saved):
    for comment in ("# sample sheet of May", "# sample, reads and more"):
        assert read_rows(saved(f"{comment}\nname\na\n"), ["sample"]) == (["name"], [["a"]])


def test_of_two_sections_with_the_columns_one_must_be_named(saved):
    path = saved("[Convert_Data]\nSample_ID,Index\nS1,AC\n[Cloud_Data]\nSample_ID,Kit\nS2,k\n")

    with pytest.raises(BadInputError, match=r"\[Convert_Data\] on line 1 and \[Cloud.*--section"):
        read_rows(path, ["sample_id"])
    assert read_rows(path, ["sample_id", "kit"]).rows == [["S2", "k"]]
    assert read_rows(path, ["sample_id"], section="convert_data").rows == [["S1", "AC"]]


def test_lines_keep_their_bytes_and_lose_only_their_ends(saved):
    table = read_lines(saved(b" a,b \r\n\r\ncaf\xe9.txt\n#last"))

    assert table.rows == [[" a,b "], [Binary(b"caf\xe9.txt")], ["#last"]]


def test_lines_from_notepad(saved):
    assert read_lines(saved("é\r\nb\r\n".encode("utf-16"))).rows == [["é"], ["b"]]


def test_a_file_beyond_the_limit_is_refused(saved):
    path = saved(b"")
    with open(path, "wb") as file:
        file.truncate(MAX_SWEEP_FILE_BYTES + 1)

    with pytest.raises(BadInputError, match="limit of 64M"):
        read_lines(path)


def test_more_rows_than_the_limit_are_refused(saved):
    with pytest.raises(BadInputError, match="more rows than the limit of 2,000,000"):
        read_rows(saved("a\n" * 3_000_000))


@pytest.mark.parametrize(
    ("content", "column", "values"),
    [
        (
            "#SampleID\ttumor\tstatus\ns1\ta.bam\ttumor\ns2\tb.bam\tno\n",
            "tumor",
            ["a.bam", "b.bam"],
        ),
        ("#sample,reads\nsample,reads\ns1,a\n", "reads", ["a"]),
        ("#reads,sample\n# sample, not pooled\na.fq,s1\n", "sample", ["s1"]),
        ("#SampleID\tx\ns1\ta\n#SampleID\tx\ns3\tc\n", "x", ["a", "c"]),
        ("  sample  lr\n1     s1 0.1\n2     s2 0.2\n", "sample", ["s1", "s2"]),
        ("  x\n1 a\n2 b\n", "x", ["a", "b"]),
        ('"a"\t"b"\n"1"\t"x"\t""\n"2"\t"y"\t""\n', "a", ["x", "y"]),
        ("sample reads\n\t# note\ns1 a\n", "sample", ["s1"]),
        (",sample,n\n,s1,1\n,# a note,\n", "sample", ["s1"]),
        ("flag,n\n--,\n-v,1\n", "flag", ["--", "-v"]),
        ("a,b\n1,2\n---\n3,4\n", "a", ["1", "3"]),
        ("[Data]\nid,n\nS1,2\n[10x]\nid2,k\n[Settings] # all\nx,y\n", "id", ["S1"]),
        ("Sample_ID,x\nS1,2\n[Settings]\nAdapter,bar\n", "sample_id", ["S1"]),
        ("sample\treads\tnote\ns1\ta,b\n", "reads", ["a,b"]),
        ("control,sample,lane\n,input,NA\ninput,chip,1\n", "sample", ["input", "chip"]),
        ("op,lr\nmean,0.1\nmax,0.1\nsum,0.1\n", "op", ["mean", "max", "sum"]),
    ],
)
def test_a_line_that_resembles_another_kind_is_read_as_what_it_is(saved, content, column, values):
    table = read_rows(saved(content), {column})

    place = [name.lower() for name in table.columns].index(column)
    assert [row[place] for row in table.rows] == values


@pytest.mark.parametrize(
    ("content", "column", "message"),
    [
        (
            "# sample,reads\nname,fastq\ns1,a.fq\n",
            "sample",
            "line 1: .* line 2 could be the header",
        ),
        ("#id,reads\nsample,reads\ns1,a\n", "reads", "line 1: .* line 2 could be the header"),
        ("sample    lr note\n    s1 0.100  a b\n", "sample", "line 2: its words do not line up"),
        ("         lr\nsample\ns1      0.1\n", "lr", "line 3: "),
        ("id name age\n1 John Smith 30\n2 Jane Doe 40\n", "id", "line 2: the row has 4 values"),
        ("sample\treads\ns1\t\ta.fq\ns2\t\tb.fq\n", "sample", "line 2: the row has 3 values"),
        (",s,n\n0,a,1\n1,b,2\n2,Total,3\n", "s", "line 4: the row is labelled Total"),
        (
            "sample,reads\ns1,a\n\ufeffSample,Reads\ns2,b\n",
            "sample",
            "line 3: the header is repeated",
        ),
        ("Sample,Liver\nDate,today\n\nsample,reads\ns1,a\n", "sample", "line 4: .* another begins"),
        (",a,b\n,mean,sum\ngrp,,\nx,1,2\n", "a", "line 2: this looks like a row of units"),
    ],
)
def test_a_table_that_could_mean_two_things_is_refused(saved, content, column, message):
    with pytest.raises(BadInputError, match=message):
        read_rows(saved(content), {column})
