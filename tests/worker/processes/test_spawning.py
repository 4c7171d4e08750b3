import os

import pytest

from headway.worker.processes.spawning import Spawner

REPORT = b'echo "$PWD $(umask) $WORD"; [ "$(cut -d" " -f6 /proc/$$/stat)" = $$ ]'


def unsupported(*args, **kwargs):
    raise NotImplementedError


@pytest.mark.parametrize("posix_spawn", [os.posix_spawn, unsupported])
def test_either_way_gives_the_folder_umask_environment_and_a_session(
    posix_spawn, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "posix_spawn", posix_spawn)
    monkeypatch.chdir(os.sep)
    env = {b"WORD": b"a b", b"PATH": os.defpath.encode()}
    with open(tmp_path / "out", "w+b") as out:
        pid = Spawner(bytes(tmp_path), 0o027, None).spawn(
            [b"sh", b"-c", REPORT], env, (out.fileno(),) * 3
        )

        assert os.waitpid(pid, 0) == (pid, 0)
    assert (tmp_path / "out").read_text() == f"{tmp_path} 0027 a b\n"
