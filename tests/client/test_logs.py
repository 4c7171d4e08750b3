from hypothesis import given
from hypothesis import strategies as st

from headway.client.logs import as_lines
from headway.model.jobs import Stream
from headway.model.logs import LogChunk


def chunk(data, index=1, stream=Stream.STDOUT, **more):
    return LogChunk(stream, data, index, **more)


def joined(*chunks, labelled=True):
    return b"".join(as_lines([chunks], labelled))


def test_a_label_has_the_index_the_node_and_the_values_as_text():
    values = {"lr": "0.1", "note": "\x1b[2J\\1"}

    assert joined(chunk(b"a\rb\n", 3, node=0, values=values)) == (
        b"[3 node 0 lr=0.1 note=\\x1b[2J\\1] a\r[3 node 0 lr=0.1 note=\\x1b[2J\\1] b\n"
    )


def test_an_unfinished_line_is_ended_before_another_writer_begins():
    chunks = chunk(b"a"), chunk(b"b", stream=Stream.STDERR), chunk(b"c\n", 2), chunk(b"d", 3)

    assert joined(*chunks) == b"[1] a\n[1] b\n[2] c\n[3] d\n"
    assert joined(*chunks, labelled=False) == b"a\nb\nc\nd"


def test_empty_lines_and_those_of_a_terminal_get_one_label_each():
    assert joined(chunk(b"a\r\n\n\r\n\xff\0\r\n")) == b"[1] a\r\n[1] \n[1] \r\n[1] \xff\0\r\n"


@given(st.lists(st.text("a\r\n", min_size=1).map(str.encode), min_size=1))
def test_labels_do_not_depend_on_where_the_chunks_are_cut(parts):
    assert joined(*map(chunk, parts)) == joined(chunk(b"".join(parts)))
