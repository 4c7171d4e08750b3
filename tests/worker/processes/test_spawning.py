import os
import signal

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


def test_a_process_gets_no_stray_descriptor_and_does_not_ignore_sigpipe(tmp_path):
    assert signal.getsignal(signal.SIGPIPE) is signal.SIG_IGN
    env = {b"PATH": os.defpath.encode()}
    spawner = Spawner(bytes(tmp_path), 0o027, env[b"PATH"])

    with open(tmp_path / "out", "w+b") as out:
        os.set_inheritable(out.fileno(), True)
        script = b"grep SigIgn /proc/self/status; [ ! -e /proc/$$/fd/%d ]" % out.fileno()
        pid = spawner.spawn([b"/bin/sh", b"-c", script], None, env, (out.fileno(),) * 3)

        assert os.waitpid(pid, 0) == (pid, 0)
    ignored = int((tmp_path / "out").read_text().split()[1], 16)
    assert not ignored & 1 << (signal.SIGPIPE - 1)
