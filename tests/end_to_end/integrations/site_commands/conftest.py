import os

import pytest

from tests import sites
from tests.end_to_end.integrations.site_commands.far_side import FarSide


@pytest.fixture(scope="module")
def sshd():
    if reason := sites.lacking():
        (pytest.fail if os.environ.get("HEADWAY_TEST_AS_ROOT") else pytest.skip)(reason)
    with sites.running("sshd") as (folder, _):
        yield folder


@pytest.fixture
def far(sshd, tmp_path):
    far = FarSide(sshd, tmp_path)
    yield far
    (far.folder / "release").touch()
    for file in far.home.glob(".*rc"):
        file.unlink()
