import os
import select
import threading

import pytest
from msgspec.structs import replace

from headway.model.messages import Probed
from headway.worker import proof


@pytest.fixture
def folders(tmp_path):
    for name in ("ours", "theirs"):
        (tmp_path / name).mkdir()
    return os.fsencode(tmp_path / "ours"), os.fsencode(tmp_path / "theirs")


@pytest.mark.parametrize("with_token", [False, True])
@pytest.mark.parametrize("boot", [proof.boot_id(), "another kernel"])
def test_only_the_same_folder_holds(folders, boot, with_token):
    ours, theirs = folders
    probe = replace(proof.lay(1, ours, with_token), boot=boot)

    assert proof.holds(probe)
    assert not proof.holds(replace(probe, folder=theirs))
    assert not proof.holds(replace(probe, folder=b"/no/such/folder"))

    proof.clear(probe)
    assert os.listdir(ours) == []


def test_a_clone_of_the_disk_lacks_the_token(folders):
    probe = replace(proof.lay(1, folders[0], with_token=True), boot="a cloned machine")

    proof.clear(probe)

    assert not proof.holds(probe)


def test_a_folder_that_is_yet_to_be_made_is_judged_by_the_one_above(folders):
    assert proof.lay(1, folders[0] + b"/results/new", with_token=False).folder == folders[0]


def test_a_look_that_hangs_holds_up_no_other(folders, monkeypatch):
    stuck, real = threading.Event(), proof.holds
    monkeypatch.setattr(proof, "holds", lambda x: stuck.wait() if x.id == 1 else real(x))
    looker = proof.Looker(poller := select.epoll())

    for id, folder in enumerate(folders, 1):
        looker.look(proof.lay(id, folder, with_token=False))

    assert (len(poller.poll(60)), looker.take()) == (1, [Probed(2, True)])
    stuck.set()
