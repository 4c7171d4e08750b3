"""Reading what a task has left at `$HEADWAY_RESULT`."""

import json
import os
import shutil

import pytest

from headway.model.limits import MAX_RESULT_BYTES, MAX_RESULT_DEPTH
from headway.model.messages import Profile
from headway.model.resources import Offer
from headway.model.results import decode_result
from headway.worker.config import WorkerConfig
from headway.worker.processes.private_files import PrivateFiles
from headway.worker.processes.result_files import ResultFolder, take


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.json"


def taken(path, data):
    path.write_bytes(data)
    result = take(os.fsencode(path))
    assert not path.exists()
    return result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_an_object_is_kept_as_it_was_written(path, encoding):
    result = {"loss": 0.1, "step": 2**70, "näme": "é", "val": {"top": [1, None, True]}}
    text = json.dumps(result, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert decode_result(taken(path, text.encode(encoding)).json) == result


def test_numbers_that_json_lacks_become_their_names(path):
    result = taken(path, b'{"a": NaN, "b": [Infinity], "c": -Infinity, "d": -1e999}')
    assert result.json == '{"a":"NaN","b":["Infinity"],"c":"-Infinity","d":"-Infinity"}'


def test_the_limit_itself_is_allowed(path):
    text = "x" * (MAX_RESULT_BYTES - len('{"a":""}'))
    assert decode_result(taken(path, b'{"a":"%s"}' % text.encode()).json) == {"a": text}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"{'secret': 1}", "not JSON at line 1, column 2"),
        (b'{"secret": 0.', "not JSON at line 1"),
        (b'{"secret": 1}\n{"secret": 2}\n', "more follows its object, at line 2"),
        (b'["secret"]', "not an object"),
        (b'{"secret": "\xe9"}', "not UTF-8"),
        (b'{"secret": "\\ud800"}', "surrogate"),
        (b'{"secret": %s}' % (b"9" * 5000), "thousands of digits"),
        (b'{"secret":' * (MAX_RESULT_DEPTH + 1) + b"1" + b"}" * (MAX_RESULT_DEPTH + 1), "nested"),
        (b"[" * MAX_RESULT_BYTES, ""),
        (b" " * 20_000, "it has 20,000 bytes, and the limit is 16K"),
    ],
    ids=range(11),
)
def test_a_bad_one_is_explained_and_not_quoted(path, data, cause):
    result = taken(path, data)
    assert result.json is None
    assert cause in result.problem
    assert "secret" not in result.problem


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("other")])
def test_only_a_plain_file_is_opened(path, make):
    path.with_name("other").write_text("{}")
    make(path)
    assert "plain file" in take(os.fsencode(path)).problem
    assert path.with_name("other").exists()


def test_no_file_is_no_result(path):
    assert take(os.fsencode(path)) is None


def test_what_a_deputy_has_not_checked_reads_as_no_result():
    assert [decode_result(text) for text in ("{", "[]", '{"a":' * 10_000)] == [None] * 3


def test_the_folder_is_private_and_is_replaced_if_it_goes(tmp_path):
    profile = Profile("identity", "bench", "host", os.getpid(), Offer(cpus=1, memory=1))
    config = WorkerConfig(profile, "cluster", str(tmp_path / "work"), str(tmp_path))
    files = PrivateFiles(config, "mark")
    results = ResultFolder(files)
    first = results.prepare()
    assert results.prepare() == first
    assert os.stat(first).st_mode & 0o077 == 0

    shutil.rmtree(first)
    os.symlink(tmp_path, first)
    assert results.contents() == []
    assert results.prepare() != first

    (tmp_path / "work").mkdir()
    PrivateFiles(config, "mark").remove_all()
    assert os.listdir(tmp_path) == ["work"]
