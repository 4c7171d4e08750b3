import os
import signal

import pytest

from headway.worker.processes import posix_spawn
from headway.worker.processes.spawning import Spawner

REPORT = b'#!/bin/sh\necho "$PWD $(umask) $WORD"; [ "$(cut -d" " -f6 /proc/$$/stat)" = $$ ]'


def test_a_process_has_its_folder_path_umask_environment_and_a_session(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/report").write_bytes(REPORT)
    (tmp_path / "bin/report").chmod(0o700)
    env = {b"WORD": b"a b", b"PATH": b"bin:" + os.defpath.encode()}
    spawner = Spawner(bytes(tmp_path), 0o027, env[b"PATH"])

    with open(tmp_path / "out", "w+b") as out:
        pid = spawner.spawn([b"report"], spawner.look_up(b"report"), env, (out.fileno(),) * 3)

        assert os.waitpid(pid, 0) == (pid, 0)
    assert (tmp_path / "out").read_text() == f"{tmp_path} 0027 a b\n"


def output_of(tmp_path, argv, env):
    with open(tmp_path / "out", "w+b") as out:
        pid = posix_spawn.spawn(argv, argv[0], env, (out.fileno(),) * 3, bytes(tmp_path), 0o027)
        assert os.waitpid(pid, 0) == (pid, 0)
    return (tmp_path / "out").read_text()


def own_folder_and_umask():
    with open("/proc/self/status") as status:
        return os.getcwd(), [line for line in status if line.startswith("Umask")]


def test_posix_spawn_gives_the_same_and_leaves_its_caller_as_it_was(tmp_path):
    (tmp_path / "report").write_bytes(REPORT)
    (tmp_path / "report").chmod(0o700)
    env, before = {b"WORD": b"a=b", b"PATH": os.defpath.encode()}, own_folder_and_umask()

    assert output_of(tmp_path, [b"./report"], env) == f"{tmp_path} 0027 a=b\n"
    assert own_folder_and_umask() == before


def test_posix_spawn_passes_on_no_ignored_signal_and_no_descriptor(tmp_path):
    assert signal.getsignal(signal.SIGPIPE) is signal.SIG_IGN

    with open(os.devnull) as own:
        script = b"grep SigIgn /proc/self/status; [ ! -e /proc/$$/fd/%d ]" % own.fileno()
        output = output_of(tmp_path, [b"/bin/sh", b"-c", script], {b"PATH": os.defpath.encode()})

    assert output == f"SigIgn:\t{0:016x}\n"


@pytest.mark.parametrize(
    ("argv", "error"), [([b"./missing"], FileNotFoundError), ([b"/bin/true", b"a\0b"], ValueError)]
)
def test_posix_spawn_raises_what_popen_would(tmp_path, argv, error):
    before = own_folder_and_umask()

    with pytest.raises(error):
        output_of(tmp_path, argv, {})

    assert own_folder_and_umask() == before
