"""The script of a task that calls a function: it fetches the call, makes it, and sends a reply.

A call is four pickles: the submitter's setting, the function, the lines of its source, and the
arguments. Each but the first is followed by its *definitions*: the functions and classes in it that
are from the submitter's `__main__`, by name. A reply is two pickles: `(kind, sentence, traceback)`,
and then what was returned or raised.

The script is stored with the job, so it needs only cloudpickle on the worker. It must begin on
Python 3.8, to say that it is the wrong one. Every task pays for its imports, which is why it writes
its two requests itself: `http.client` would make a short task take 40% longer.
"""

from __future__ import annotations

import io
import os
import pickle
import socket
import sys
import time
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NoReturn

RETURNED = "returned"
RAISED = "raised"
BROKEN = "broken"
"""The kind of reply that has only a sentence, and any traceback."""

FETCH_SECONDS = 120.0
REPLY_SECONDS = 3600.0
"""A reply is finished work, so it waits much longer for a server that is away."""

_ANSWER_SECONDS = 120.0
_CONNECT_SECONDS = 10.0
_RETRY_SECONDS = 1.0
# A token is refused while its worker is taken for lost, and is good again once that is back.
_WORTH_RETRYING = (401, 500, 503)

_FOR_CHILDREN = f"{__file__}.children"
"""The file with the modules and definitions that a spawned child needs. It goes with the script."""
_definitions: dict[str, object] = {}


class CallError(Exception):
    """The call cannot be made, or its outcome cannot be sent. The text is for its user."""


class Server:
    """The way to this task's call. It is read first, since a function may change the variables."""

    def __init__(self) -> None:
        env = os.environ
        with open(env["HEADWAY_JOB_TOKEN_FILE"], encoding="ascii") as file:
            self._token = file.readline().strip()
        self._home = env["HEADWAY_SERVER_HOME"]
        self._url = env["HEADWAY_SERVER_URL"]
        self._target = (
            f"/api/v1/jobs/{env['HEADWAY_JOB_ID']}/calls/{env['HEADWAY_TASK_INDEX']}"
            f"?attempt={env['HEADWAY_ATTEMPT']}"
        )

    def request(self, method: str, body: bytes, patience: float) -> bytes:
        give_up_at = time.monotonic() + patience
        has_warned = False
        while True:
            try:
                status, answer = self._request_once(method, body)
            except OSError as error:
                problem = f"Cannot reach the server at {self._url or self._home}: {error}."
            else:
                if status == 200:
                    return answer
                problem = _problem_in(answer)
                if status not in _WORTH_RETRYING:
                    raise CallError(problem)
            if time.monotonic() > give_up_at:
                raise CallError(problem)
            if not has_warned:
                _say(f"{problem} Trying again for {patience / 60:.0f} minutes.")
                has_warned = True
            time.sleep(_RETRY_SECONDS)

    def _request_once(self, method: str, body: bytes) -> tuple[int, bytes]:
        head = (
            f"{method} {self._target} HTTP/1.0\r\nHost: headway\r\n"
            f"Headway-Job-Token: {self._token}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        with self._connect() as connection, connection.makefile("rb") as response:
            connection.settimeout(_ANSWER_SECONDS)
            with suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come early.
                connection.sendall(head.encode())
                rest = memoryview(body)
                while rest:  # With `sendall`, the timeout would be for all of a large reply.
                    rest = rest[connection.send(rest[: 1 << 20]) :]
            status = response.readline().split()
            size = None
            while line := response.readline().strip():
                name, _, value = line.partition(b":")
                if name.lower() == b"content-length":
                    size = int(value)
            if size is None or len(answer := response.read(size)) < size:
                raise ConnectionError("its answer broke off")
        return int(status[1]), answer

    def _connect(self) -> socket.socket:
        if self._home and os.access(os.path.join(self._home, "state.db"), os.W_OK):
            return _connect_locally(self._home)
        if not self._url:
            raise CallError(
                "This task cannot use the server's socket, and the server had no cluster when the "
                "task began. Run `headway cluster start --host HOST`, and then the task again."
            )
        return _connect_with_tls(self._url, pin=self._token.rpartition(".")[2])


def _problem_in(answer: bytes) -> str:
    """A server that stops in the middle of a request does not answer in JSON."""
    import json

    try:
        return str(json.loads(answer)["message"])
    except ValueError:
        return "The server gave up the request."


def _connect_locally(home: str) -> socket.socket:
    """The folder is named by a descriptor, since a socket's address can have only 107 bytes."""
    folder = os.open(home, os.O_PATH)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"/proc/self/fd/{folder}/server.sock")
    except OSError:
        connection.close()
        raise
    finally:
        os.close(folder)
    return connection


def _connect_with_tls(url: str, pin: str) -> socket.socket:
    """The server is known by its certificate's digest, and not by any authority."""
    import hashlib
    import ssl

    host, _, port = url.partition("://")[2].rpartition(":")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = context.wrap_socket(plain)
    if hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest() != pin:
        connection.close()
        raise CallError(f"What answers at {url} is not this task's server, so nothing was sent.")
    return connection


class SentSource(SourceFileLoader):
    """Loads a module from the source that was sent, whatever its file has here."""

    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> NoReturn:
        raise OSError("No bytecode is read or written for it.")


class OwnModules:
    """Finds the submitter's own modules. One that is missing here, or differs, is as it was sent.

    Each has the path of its file and its source, or None if it is a namespace package.
    """

    def __init__(self, modules: dict[str, tuple[str, bytes] | None]) -> None:
        self._modules = modules

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        specs = (other.find_spec(name, path) for other in sys.meta_path if other is not self)
        found = next(filter(None, specs), None)
        if (sent := self._modules[name]) is None:
            return found or ModuleSpec(name, None, is_package=True)
        origin, source = sent
        if found and found.origin and os.path.basename(found.origin) == os.path.basename(origin):
            origin = found.origin
            with suppress(OSError), open(origin, "rb") as file:
                if file.read() == source:
                    return found
        return spec_from_file_location(name, origin, loader=SentSource(name, origin, source))


def _imitate(submitter: dict[str, Any]) -> None:
    """Check that this Python can load what the submitter's has pickled, and import as that does."""
    here = f"{sys.executable} on {os.environ['HEADWAY_WORKER']}"
    ours = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
    if ours != submitter["python"]:
        raise CallError(
            f"It was submitted from {submitter['python']}, and {here} is {ours}. "
            "Give Executor(python=PATH) with one of the same version."
        )
    try:
        import cloudpickle  # noqa: F401
    except ImportError:
        raise CallError(f"{here} has no cloudpickle. Install that for it.") from None
    before = [os.path.abspath(entry) for entry in submitter["path_before"]]
    after = [os.path.abspath(entry) for entry in submitter["path_after"]]
    sys.path[:] = dict.fromkeys([*before, *sys.path, *after])
    sys.meta_path.insert(0, OwnModules(submitter["modules"]))
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update(__file__=__file__, __globals__={})


def _unpickle(call: io.BytesIO) -> Any:
    """Its definitions go in `__main__`, where `multiprocessing` and `torch.save` look for them."""
    unpickler = pickle.Unpickler(call)
    value = unpickler.load()
    _definitions.update(unpickler.load())
    vars(sys.modules["__main__"]).update(_definitions)
    return value


def _load(call: io.BytesIO) -> tuple[Any, list[tuple[Any, ...]], dict[str, Any]]:
    import linecache

    try:
        function = _unpickle(call)
        sources = _unpickle(call)
        chunk, kwargs = _unpickle(call)
    except Exception as error:
        remedy = ""
        if isinstance(error, ImportError):
            remedy = f" Install that for {sys.executable}, or give Executor(python=PATH)."
        if isinstance(error, AttributeError) and "'__main__'" in str(error):
            remedy = " That is pickled only by its name, so define it in a module and import it."
        raise CallError(
            f"Its function or its arguments cannot be loaded on {os.environ['HEADWAY_WORKER']}: "
            f"{_describe(error)}.{remedy}"
        ) from error
    for name, lines in sources.items():  # Without a time of change, an entry is never dropped.
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return function, chunk, kwargs


def _save_for_children(modules: object) -> None:
    import cloudpickle

    try:
        definitions = cloudpickle.dumps(_definitions)
    except Exception:  # Not all that loads can be pickled again, and most calls spawn no child.
        definitions = pickle.dumps({})
    try:
        with suppress(FileExistsError), open(_FOR_CHILDREN, "xb") as file:
            pickle.dump(modules, file)
            file.write(definitions)
    except OSError as error:
        raise CallError(f"It cannot write {_FOR_CHILDREN}: {error.strerror}.") from None


def load_in_child() -> Any:
    """Import as the task does, and return its definitions."""
    with open(_FOR_CHILDREN, "rb") as file:
        sys.meta_path.insert(0, OwnModules(pickle.load(file)))
        return pickle.load(file)


def _make_call(server: Server) -> tuple[bytes, int]:
    """Returns the reply, and the code to exit with."""
    with io.BytesIO(server.request("GET", b"", FETCH_SECONDS)) as call:
        submitter = pickle.load(call)
        _imitate(submitter)
        function, chunk, kwargs = _load(call)
    _save_for_children(submitter["modules"])
    pid = os.getpid()
    results = []
    try:
        for args in chunk:
            results.append(function(*args, **kwargs))
    except BaseException as error:
        if os.getpid() != pid:  # A child that the function forked ends as it would anywhere.
            raise
        if isinstance(error, SystemExit) and "HEADWAY_CHECKPOINT_DIR" in os.environ:
            raise  # Its exit code says whether it has saved.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        return _reply_to_exception(error, submitter["max_reply"])
    if os.getpid() != pid:
        sys.exit()
    result = results if submitter["is_map"] else results[0]
    try:
        return _pack((RETURNED, "", ""), result, submitter["max_reply"]), 0
    except CallError:
        raise
    except Exception as error:
        raise CallError(f"Its result cannot be pickled: {_describe(error)}.") from error


def _reply_to_exception(error: BaseException, limit: int) -> tuple[bytes, int]:
    trace = _print_traceback(error)
    if isinstance(error, SystemExit):  # As itself, it would end the submitter without a word.
        code = error.code if isinstance(error.code, int) and error.code % 256 else 1
        return _broken(f"Its function called sys.exit({error.code!r}).", trace), code
    sentence = f"Its function raised {_describe(error)}."
    if not isinstance(error, Exception):
        return _broken(sentence, trace), 1
    try:
        return _pack((RAISED, sentence, trace), _picklable(error), limit), 1
    except Exception as cause:
        return _broken(f"{sentence} That cannot be pickled: {_describe(cause)}.", trace), 1


def _picklable(error: Exception) -> object:
    """An exception is unpickled by calling its class with its `args`, which many do not take."""
    import cloudpickle

    with suppress(Exception):
        if str(pickle.loads(cloudpickle.dumps(error))) == str(error):
            return error

    class WithoutInit:
        def __reduce__(self) -> tuple[Any, ...]:
            return _new_exception, (type(error), error.args), vars(error)

    return WithoutInit()


def _new_exception(kind: type[Exception], args: tuple[Any, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    return error


def _pack(header: tuple[str, str, str], value: object, limit: int) -> bytes:
    import cloudpickle

    known = set(map(id, _definitions.values()))

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """Definitions go back by name. A copy of a class would replace the methods of the first."""

        def reducer_override(self, value: object) -> Any:
            return NotImplemented if id(value) in known else super().reducer_override(value)

    with io.BytesIO() as reply:
        pickle.dump(header, reply)
        Pickler(reply).dump(value)
        if reply.tell() > limit:
            raise CallError(
                f"Its result takes {reply.tell():,} bytes, and the limit is {limit:,}. "
                "Write it to a file, and return that file's name."
            )
        return reply.getvalue()


def _broken(sentence: str, trace: str) -> bytes:
    return pickle.dumps((BROKEN, sentence, trace))


def _describe(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception_only(type(error), error)).strip().rstrip(".")


def _print_traceback(error: BaseException) -> str:
    """Put a traceback in the task's log, and return it."""
    import traceback

    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    _log(text)
    return text


def _say(sentence: str) -> None:
    _log(f"headway: {sentence}\n")


def _log(text: str) -> None:
    """The function may have replaced or closed `sys.stderr`."""
    with suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as stderr:
        stderr.write(text)


def main() -> int:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    server = Server()
    is_first_node = os.environ.get("HEADWAY_NODE_RANK", "0") == "0"
    # A function may start this script again, as Lightning does for each further GPU.
    is_first_process = not os.path.exists(_FOR_CHILDREN)
    try:
        reply, code = _make_call(server)
    except CallError as error:
        trace = _print_traceback(error.__cause__) if error.__cause__ else ""
        _say(str(error))
        reply, code = _broken(str(error), trace), 1
    if is_first_node and is_first_process:
        try:
            server.request("PUT", reply, REPLY_SECONDS)
        except CallError as error:
            _say(f"Its reply cannot be sent. {error}")
            return 1
    return code


if __name__ == "__main__":
    sys.exit(main())
elif __name__ == "__mp_main__":  # These globals become `__main__` in a child that was spawned.
    import runpy

    # The importer gets globals of its own, since a definition may have any name.
    globals().update(runpy.run_path(__file__)["load_in_child"]())
