import os

import pytest

from headway.files import nfs

MOUNTS = {".": b"nfs4", "local": b"ext4", "net": b"autofs", "net/mounted": b"nfs", "other": b"nfs"}


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """What is opened, by its path in `tmp_path`. That is NFS, with the `MOUNTS` in it."""
    paths = []
    real_open = os.open

    def record(path, *arguments, **options):
        if isinstance(path, bytes):
            paths.append(os.path.relpath(os.fsdecode(path), tmp_path))
        return real_open(path, *arguments, **options)

    mounts = {bytes(tmp_path / name): kind for name, kind in MOUNTS.items()}
    monkeypatch.setattr(nfs, "_read_mounts", lambda version: mounts)
    monkeypatch.setattr(os, "open", record)
    return paths


def make(top, *folders):
    for folder in folders:
        (top / folder).mkdir(parents=True)


def test_each_component_is_opened_once_from_the_top(tmp_path, opened):
    make(tmp_path, "a/b", "c/d")
    (tmp_path / "a/b/file").touch()
    (tmp_path / "a/link").symlink_to("../c/d")

    nfs.revalidate(bytes(tmp_path / x) for x in ("a/b/file", "a/missing/file", "a/link/file"))

    assert opened == [".", "a", "a/b", "a/b/file", "c", "c/d"]


def test_pipes_loops_local_disks_and_impossible_names_are_left_alone(tmp_path, opened):
    make(tmp_path, "local/a")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("./loop/x")
    for number in range(600):
        (tmp_path / f"chain{number}").symlink_to(f"chain{number + 1}")
    names = ("pipe", "loop", "chain0", "local/a", "nul\0", "long" * 100)

    nfs.revalidate(bytes(tmp_path / name) for name in names)

    assert opened == ["."]


def test_the_automounter_is_asked_for_nothing(tmp_path, opened, monkeypatch):
    make(tmp_path, "net/mounted/a")
    (tmp_path / "link").symlink_to("net/unmounted/a")
    looked_up = []
    real_lstat = os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: looked_up.append(path) or real_lstat(path))

    nfs.revalidate(bytes(tmp_path / x) for x in ("link", "net/unmounted/b", "net/mounted/a"))

    assert opened == [".", "net/mounted", "net/mounted/a"]
    assert not [path for path in looked_up if b"unmounted" in path]


def test_a_tree_leaves_out_hidden_folders_and_returns_its_ways_out(tmp_path, opened):
    make(tmp_path, "a/b", ".git", "local/a", "net/a", "other/a")
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(".git")

    exits = nfs.Revalidator().revalidate_tree(bytes(tmp_path))

    assert opened == [".", "a", "a/b"]
    assert sorted(exits) == [bytes(tmp_path / "link"), bytes(tmp_path / "other")]


def test_of_a_large_tree_only_the_nearest_folders_are_opened(tmp_path, opened):
    make(tmp_path, *(f"{number}/deeper" for number in range(nfs.MAX_SUBFOLDERS + 1)))

    nfs.Revalidator().revalidate_tree(bytes(tmp_path))

    assert len(opened) == 1 + nfs.MAX_SUBFOLDERS
    assert not [path for path in opened if "deeper" in path]


def test_nothing_is_touched_on_a_machine_without_nfs(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(nfs, "_read_mounts", lambda version: {b"/": b"ext4"})
        for name in ("open", "lstat", "stat", "scandir"):
            patch.delattr(os, name)
        revalidator = nfs.Revalidator()
        revalidator.revalidate([bytes(tmp_path)])
        exits = revalidator.revalidate_tree(bytes(tmp_path))

    assert (exits, revalidator.has_met_nfs) == ([], False)
