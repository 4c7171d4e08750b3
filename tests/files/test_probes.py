import os

import pytest
from msgspec.structs import replace

from headway.files import probes


@pytest.fixture
def folders(tmp_path):
    for name in ("ours", "theirs"):
        (tmp_path / name).mkdir()
    return os.fsencode(tmp_path / "ours"), os.fsencode(tmp_path / "theirs")


@pytest.mark.parametrize("with_token", [False, True])
@pytest.mark.parametrize("boot", [probes.boot_id(), "another kernel"])
def test_only_the_same_folder_holds(folders, boot, with_token):
    ours, theirs = folders
    proof = replace(probes.create(ours, with_token), boot=boot)

    assert probes.matches(ours, proof)
    assert not probes.matches(theirs, proof)
    assert not probes.matches(b"/no/such/folder", proof)

    probes.remove(ours, proof)
    assert os.listdir(ours) == []


def test_a_clone_of_the_disk_lacks_the_token(folders):
    proof = replace(probes.create(folders[0], with_token=True), boot="a cloned machine")

    probes.remove(folders[0], proof)

    assert not probes.matches(folders[0], proof)
