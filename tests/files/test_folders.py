import errno
import os

import pytest

from headway.files import folders


def fill(folder, **files):
    for name, text in files.items():
        path = folder.joinpath(*name.split("_"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return bytes(folder)


def paths(base, confined):
    return [found.path for found in folders.walk(base, b"d", confined)]


def test_a_walk_leaves_out_what_is_no_file_and_what_is_ours(tmp_path):
    base = fill(tmp_path, d_b="", d_a_x="", **{"d_.headway-probe": ""})
    os.mkfifo(tmp_path / "d/pipe")
    (tmp_path / "d/dangling").symlink_to("nothing")

    assert paths(base, True) == [b"d", b"d/a", b"d/a/x", b"d/b"]


def test_a_link_that_leaves_is_followed_only_where_that_is_allowed(tmp_path):
    fill(tmp_path, secret="")
    base = fill(tmp_path / "base", d_a="")
    (tmp_path / "base/d/out").symlink_to(tmp_path / "secret")

    assert b"d/out" in paths(base, False)
    with pytest.raises(OSError, match=f"Errno {folders.ESCAPES}"):
        paths(base, True)


def test_a_link_to_a_folder_above_is_an_error_and_not_an_endless_walk(tmp_path):
    base = fill(tmp_path, d_a="")
    (tmp_path / "d/again").symlink_to(".")

    assert folders.size_of(base, b"d", True, 1000) == (-errno.ELOOP, 0)


def test_a_merge_replaces_files_and_deletes_none(tmp_path):
    base = fill(tmp_path / "base", d_old="old", d_both="old")

    folders.merge(fill(tmp_path / "new", d_both="new", e_x="new"), base)

    found = {x.name: x.read_text() for x in (tmp_path / "base").glob("*/*")}
    assert found == {"old": "old", "both": "new", "x": "new"}


def test_a_merge_does_not_follow_a_link_out_of_its_folder(tmp_path):
    base = fill(tmp_path / "base", a="")
    (tmp_path / "base/d").symlink_to(os.fsdecode(fill(tmp_path / "outside", x="old")))

    with pytest.raises(OSError, match=f"Errno {folders.ESCAPES}"):
        folders.merge(fill(tmp_path / "new", d_x="new"), base)

    assert (tmp_path / "outside/x").read_text() == "old"


def test_a_merge_moves_nothing_if_a_file_would_replace_a_folder(tmp_path):
    base = fill(tmp_path / "base", a="old", m_x="", z="old")

    with pytest.raises(IsADirectoryError):
        folders.merge(fill(tmp_path / "new", a="new", m="", z="new"), base)

    assert {(tmp_path / "base" / name).read_text() for name in "az"} == {"old"}
