import os
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway.files import redirects
from headway.files.redirects import RedirectSpec

ARCHIVE = redirects.archive_name("cluster", 1)


def write(path, attempt, data, appends=False, offset=0):
    spec = RedirectSpec(ARCHIVE, attempt, appends)
    with open(redirects.open_for(bytes(path), 0o022, spec, offset), "wb") as file:
        file.write(data)


def read(path, attempt):
    part = redirects.locate(bytes(path), RedirectSpec(ARCHIVE, attempt)) or redirects.Part(
        bytes(path)
    )
    if not os.path.exists(part.path):
        return b""
    with open(part.path, "rb") as file:
        return file.read()[part.start : part.end]


def test_a_device_is_all_of_a_retrys_output_but_a_file_without_records_may_not_be(tmp_path):
    write(tmp_path / "log", 1, b"first")
    retry = RedirectSpec(ARCHIVE, 2)

    assert redirects.locate(b"/dev/null", retry) == redirects.Part(b"/dev/null")
    assert redirects.locate(bytes(tmp_path / "log"), retry) is None


@given(st.lists(st.tuples(st.sampled_from(["afresh", "appends", "never"]), st.binary(max_size=3))))
def test_each_attempts_part_is_found_again(tmp_path_factory, later):
    path = tmp_path_factory.mktemp("redirects") / "log"
    attempts = [("afresh", b"first"), *later, ("appends", b"last")]
    whole = b""
    for number, (how, data) in enumerate(attempts, 1):
        if how != "never":
            write(path, number, b"sent again after a restart", how == "appends")
            write(path, number, data, how == "appends")
            whole = whole + data if how == "appends" else data

    assert path.read_bytes() == whole
    expected = [b"" if how == "never" else data for how, data in attempts]
    assert [read(path, number + 1) for number in range(len(attempts))] == expected


def test_a_new_start_keeps_the_files_mode_and_a_link_to_it(tmp_path):
    (tmp_path / "scratch").mkdir()
    (link := tmp_path / "log").symlink_to("scratch/log")
    write(link, 1, b"old")
    link.chmod(0o640)

    write(link, 2, b"new")

    assert (link.is_symlink(), stat.S_IMODE(link.stat().st_mode)) == (True, 0o640)
    assert (read(link, 1), read(link, 2)) == (b"old", b"new")
    redirects.remove_archive(bytes(link), ARCHIVE)
    assert os.listdir(tmp_path / "scratch") == ["log"]


def test_a_file_in_a_folder_that_cannot_be_written_keeps_every_attempt(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    write(tmp_path / "log", 1, b"a")
    monkeypatch.setattr(redirects, "_start_offset", refuse)  # Root can write any folder.

    write(tmp_path / "log", 2, b"b")
    write(tmp_path / "log", 2, b"c", offset=1)

    assert (tmp_path / "log").read_bytes() == b"abc"


def test_a_piece_that_would_leave_a_hole_is_refused(tmp_path):
    write(tmp_path / "log", 1, b"abc")

    with pytest.raises(OSError, match="log"):
        write(tmp_path / "log", 1, b"e", offset=4)

    assert (tmp_path / "log").read_bytes() == b"abc"


@pytest.mark.parametrize("own", [0o077, 0])
def test_new_files_and_folders_have_the_jobs_umask_whatever_the_process_has(tmp_path, own):
    before = os.umask(own)
    try:
        os.close(redirects.open_for(bytes(tmp_path / "a/b/log"), 0o027, RedirectSpec()))
    finally:
        os.umask(before)

    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("a", "a/b", "a/b/log")]
    assert modes == [0o750, 0o750, 0o640]
