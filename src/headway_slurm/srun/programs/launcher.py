"""Sets up one task, and then becomes its command, which is in its arguments.

Its settings are the variables SRUN_*. Those of the task come as SRUN_ENV_n=NAME=VALUE, so that they
change nothing about this Python, and so that no shell on the way drops any.
"""

import errno
import os
import resource
import signal
import sys
import time
from typing import NoReturn

_NOT_OF_THE_PLACE = (b"PWD", b"OLDPWD", b"SHLVL", b"_", b"LD_LIBRARY_PATH")
_PMI_DESCRIPTOR = 109
"""Out of the way of those that scripts redirect."""
_PMI_WAIT_SECONDS = 300


def main() -> None:
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    settings, env = _read_environment()
    try:
        os.chdir(settings["CWD"])
    except OSError as error:
        _fail(f"couldn't chdir to `{settings['CWD']}': {error.strerror}", 1)
    env[b"SLURM_TASK_PID"] = b"%d" % os.getpid()
    os.umask(int(settings["UMASK"]))
    _show_gpus(env, [int(x) for x in settings["GPUS"].split()])
    _ensure_temporary_folder(env)
    if "PMI" in settings:
        _connect(settings["PMI"], env[b"PMI_RANK"])
        env[b"PMI_FD"] = b"%d" % _PMI_DESCRIPTOR
    _redirect(settings)
    _set_limits(settings["LIMITS"])
    _become(sys.argv[2:], env, settings["PATH"])


def _read_environment() -> tuple[dict[str, str], dict[bytes, bytes]]:
    """As it was given, since Python may have added a locale. The place's variables win."""
    with open("/proc/self/environ", "rb") as file:
        definitions = [each.partition(b"=") for each in file.read().split(b"\0") if each]
    settings, passed, place, forced = {}, {}, {}, {}
    for name, _, value in definitions:
        inner_name, _, inner_value = value.partition(b"=")
        if name.startswith(b"SRUN_ENV_"):
            passed[inner_name] = inner_value
        elif name.startswith(b"SRUN_FORCED_"):
            forced[inner_name] = inner_value
        elif name.startswith(b"SRUN_"):
            settings[name.decode().removeprefix("SRUN_")] = os.fsdecode(value)
        elif name not in _NOT_OF_THE_PLACE:
            place[name] = value
    return settings, passed | place | forced


def _show_gpus(env: dict[bytes, bytes], positions: list[int]) -> None:
    """Narrow the job's GPUs. With ROCm, the other variables count within what ROCr's has left."""
    is_rocm = b"ROCR_VISIBLE_DEVICES" in env
    name = b"ROCR_VISIBLE_DEVICES" if is_rocm else b"CUDA_VISIBLE_DEVICES"
    ids = env.get(name, b"").split(b",")
    shown = [ids[x] for x in positions if x < len(ids) and ids[x]]
    env[name] = b",".join(shown)
    if shown:
        env[b"SLURM_STEP_GPUS"] = env[name]
    if is_rocm:
        within = b",".join(b"%d" % x for x in range(len(shown)))
        env[b"HIP_VISIBLE_DEVICES"] = env[b"CUDA_VISIBLE_DEVICES"] = within


def _ensure_temporary_folder(env: dict[bytes, bytes]) -> None:
    try:
        os.makedirs(env.setdefault(b"TMPDIR", b"/tmp"), 0o700, exist_ok=True)
    except OSError:
        env[b"TMPDIR"] = b"/tmp"


def _connect(name: str, rank: bytes) -> None:
    """Connect to the node's PMI server, which starts at the same time."""
    import socket
    import struct

    give_up_at = time.monotonic() + _PMI_WAIT_SECONDS
    with socket.socket(socket.AF_UNIX) as connection:
        while connection.connect_ex(f"\0{name}"):
            if time.monotonic() > give_up_at:
                _fail("the PMI server has not started", 1)
            time.sleep(0.005)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", credentials)[1] != os.geteuid():
            _fail("another account has taken the PMI server's place", 1)
        connection.sendall(b"cmd=rank rank=%s\n" % rank)
        os.dup2(connection.fileno(), _PMI_DESCRIPTOR)


def _redirect(settings: dict[str, str]) -> None:
    """Output is always appended, since the job's script may write to the same file."""
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if "APPEND" in settings else os.O_TRUNC)
    for target, name in enumerate(("STDIN", "STDOUT", "STDERR")):
        if name in settings:
            try:
                descriptor = os.open(settings[name], writing if target else os.O_RDONLY, 0o666)
            except OSError as error:
                _fail(f"Could not open {name.lower()} file {settings[name]}: {error.strerror}", 1)
            os.dup2(descriptor, target)
            os.close(descriptor)


def _set_limits(pairs: str) -> None:
    """Set each soft limit, or the node's hard limit where that is lower."""
    for pair in pairs.split():
        limit, soft = map(int, pair.split("="))
        hard = resource.getrlimit(limit)[1]
        try:
            resource.setrlimit(limit, (soft, hard))
        except ValueError:
            resource.setrlimit(limit, (hard, hard))


def _become(argv: list[str], env: dict[bytes, bytes], search_path: str) -> NoReturn:
    """A name without a slash is looked for on the path, and then in the working folder."""
    folders = [] if "/" in argv[0] else search_path.split(os.pathsep)
    found = (os.path.join(folder, argv[0]) for folder in folders)
    path = next((x for x in found if os.access(x, os.X_OK) and os.path.isfile(x)), argv[0])
    try:
        os.execve(path, argv, env)
    except OSError as error:
        _fail(f"execve(): {argv[0]}: {error.strerror}", error.errno or 1)
    except ValueError:
        _fail("execve(): the command's name is empty", errno.ENOENT)


def _fail(message: str, exit_code: int) -> NoReturn:
    os.write(2, os.fsencode(f"slurmstepd: error: {message}\n"))
    os._exit(exit_code)


if __name__ == "__main__":
    main()
