"""`headway.Executor`, with a worker that shares the folder and one that shares nothing."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import FIRST_COMPLETED, CancelledError, as_completed, wait
from itertools import count
from pathlib import Path

import cloudpickle
import pytest

import headway
from headway import BadInputError, Client, Executor, TaskError
from headway.client.functions import packing
from headway.client.transport import Transport
from headway.model.home import Home
from tests.end_to_end.driver import PYTHON, alive, kill, until
from tests.end_to_end.lab import Lab, with_mounts

SECONDS = 60
INTEGRATIONS_PYTHON = Path(sys.prefix, "integrations/bin/python")

# Otherwise every task would import this module, and pytest with it.
pytestmark = pytest.mark.usefixtures("_by_value")


@pytest.fixture(scope="module")
def _by_value():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site = Lab(folder / "home", folder).open("--cpus", 2, "--name", "own")
    site.join("far", options=["--no-shared-fs"])
    yield site
    site.close()


@pytest.fixture
def site(_site, tmp_path, monkeypatch):
    _site.folder = tmp_path
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HEADWAY_HOME", str(_site.home))
    yield _site
    _site.release()
    with Client() as client:
        for job in [client.job(info.id) for info in client.jobs(finished=0)]:
            job.cancel()
            job.wait(SECONDS)


def script(site, text, *, before=(), python=PYTHON, env=None):
    """Start a user's program, in which functions are of `__main__`."""
    (site.folder / "main.py").write_text(text)
    return subprocess.Popen(
        [*before, python, "main.py"],
        cwd=site.folder,
        env=site.env | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def printed_by(process):
    out, err = process.communicate(timeout=4 * SECONDS)
    assert (process.returncode, err) == (0, "")
    return json.loads(out)


def printed_with_integrations(site, text):
    """Run a program in the Python that has PyTorch and Optuna, and no Headway of its own."""
    packages = [Path(headway.__file__).parents[1], Path(pytest.__file__).parents[1]]
    text = f"import sys\nsys.path += {list(map(str, packages))}\n{text}"
    return printed_by(script(site, text, python=INTEGRATIONS_PYTHON))


def until_released(value=None):
    Path(f"started-{value}").touch()
    while not os.path.exists("release"):
        time.sleep(0.02)
    return value


def started(value=None):
    until(Path(f"started-{value}").exists)


def square(x):
    return x * x


class DivergedError(Exception):
    def __init__(self, step, loss):
        super().__init__(f"loss {loss} at step {step}")
        self.step = step


def diverge():
    print("warming up")
    raise DivergedError(7, "nan")


def test_futures_complete_in_the_order_that_their_tasks_end(site):
    called = []
    with Executor() as executor:
        slow = executor.submit(until_released, value="slow")
        quick = executor.submit(square, 7)
        quick.add_done_callback(called.append)
        assert wait([slow, quick], SECONDS, FIRST_COMPLETED).done == {quick}
        until(slow.running)
        assert not slow.cancel()
        ending = as_completed([slow, quick], SECONDS)
        assert next(ending).result() == 49
        site.release()
        assert next(ending).result() == "slow"
    assert called == [quick]
    assert (quick.job.show().name, quick.job.state) == ("square", "succeeded")
    assert quick.job.show().command.endswith("test_executor.square")
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(square, 1)


def test_asyncio_runs_functions_in_it(site):
    async def squares(executor):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, square, x) for x in (2, 3)))

    with Executor() as executor:
        assert asyncio.run(squares(executor)) == [4, 9]


def test_a_map_is_one_sweep_with_results_in_order(site):
    with Executor() as executor, Client() as client:
        powers = executor.map(pow, range(10), count(), chunksize=4)
        assert list(powers) == [x**x for x in range(10)]
        sweep = client.job("last").show()
        assert (sweep.name, sweep.tasks) == ("pow", 3)
        assert list(executor.map(square, [])) == []
        assert client.job("last").id == sweep.id
        with pytest.raises(ValueError, match="chunksize"):
            executor.map(square, [1], chunksize=0)


def test_a_map_gives_results_as_they_come_and_a_timeout_cancels_what_waits(site):
    # Without `no_rerun`, quick tasks would be sent to the worker ahead of their turn.
    with Executor(max_parallel=1, no_rerun=True) as executor, Client() as client:
        results = executor.map(lambda x: x and until_released(x), range(3))
        assert next(results) == 0
        started(1)
        results.close()
        late = executor.map(until_released, "ab", timeout=0)
        started("a")
        with pytest.raises(TimeoutError):
            next(late)
        site.release()
    for job in client.jobs()[-2:]:
        assert [task.state for task in client.job(job.id).tasks()][-2:] == [
            "succeeded",
            "cancelled",
        ]


def test_an_exception_is_itself_with_its_traceback_and_fails_the_job(site):
    with Executor(retries=1) as executor:
        future = executor.submit(diverge)
    error = future.exception()
    assert (type(error), str(error), error.step) == (DivergedError, "loss nan at step 7", 7)
    assert f'File "{__file__}"' in str(error.__cause__)
    assert 'raise DivergedError(7, "nan")' in str(error.__cause__)
    assert (future.job.state, future.job.task(1).attempts) == ("failed", 2)
    assert future.job.logs() == b"warming up\n"
    assert future.job.logs(stderr=True).endswith(b"DivergedError: loss nan at step 7\n")


def test_a_retry_that_succeeds_gives_its_result(site):
    with Executor(retries=1) as executor:
        assert executor.submit(lambda: 6 // (int(os.environ["HEADWAY_ATTEMPT"]) - 1)).result() == 6


def raise_unpicklable():
    raise ValueError("held", threading.Lock())


class LoadsOnlyInTasks:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("function", "options", "text", "failure"),
    [
        (lambda: sys.exit(0), {}, "called sys.exit(0)", "exit"),
        (lambda: os._exit(0), {}, "exited before its function returned", "files"),
        (lambda: sys.exit(0), {"preempt": "checkpoint"}, "before its function returned", "files"),
        (lambda: os._exit(3), {}, "exited with code 3", "exit"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), {}, "killed by SIGKILL", "signal"),
        (until_released, {"time": 0.5}, "passed its time limit", "time"),
        (lambda: (b"x" * 2**27, until_released()), {"memory": "60M"}, "memory limit", "memory"),
        (lambda: 1, {"output": "model.pt"}, "model.pt", "files"),
        (lambda: 1, {"cwd": "/no/such/folder"}, "Cannot enter the working folder", "start"),
        (lambda: 1, {"python": "/no/python"}, "/no/python: not found", "exit"),
        (threading.Lock, {}, "result cannot be pickled: TypeError", "exit"),
        (raise_unpicklable, {}, "raised ValueError: ('held'", "exit"),
        (LoadsOnlyInTasks, {}, "cannot be unpickled here", None),
    ],
)
def test_a_call_without_an_outcome_says_why(site, function, options, text, failure):
    error = Executor(**options).submit(function).exception(SECONDS)
    assert isinstance(error, TaskError)
    assert text in "\n".join([str(error), *getattr(error, "__notes__", ())])
    assert error.failure == failure


def test_a_child_that_a_function_forks_does_not_reply_for_it(site):
    def fork():
        if not (child := os.fork()):
            sys.exit(5)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert Executor().submit(fork).result(SECONDS) == 5


def test_another_version_of_python_is_named(site, monkeypatch):
    setting = packing._setting
    monkeypatch.setattr(packing, "_setting", lambda *x: setting(*x) | {"python": "cpython 3.2"})
    with pytest.raises(TaskError, match=r"submitted from cpython 3\.2, and .* on own is cpython"):
        Executor().submit(square, 2).result(SECONDS)


def test_bad_input_is_refused_before_any_job(site, monkeypatch):
    jobs = Client().jobs()
    with pytest.raises(TypeError, match="max_workers"):
        Executor(max_workers=2)
    with pytest.raises(BadInputError, match="takes no array"):
        Executor(array="1-3")
    with pytest.raises(BadInputError, match="arguments of task 2 cannot be pickled"):
        Executor().map(square, [1, threading.Lock()])
    with pytest.raises(BadInputError, match="larger chunksize"):
        Executor().map(square, count())
    monkeypatch.setattr(packing, "MAX_PAYLOAD_BYTES", 2**22)
    with pytest.raises(BadInputError, match="more than 4M"):
        Executor().submit(len, bytes(2**22))
    assert Client().jobs() == jobs


def test_a_result_over_the_limit_is_refused_and_not_cut(site, monkeypatch):
    monkeypatch.setattr(packing, "MAX_REPLY_BYTES", 1000)
    with pytest.raises(TaskError, match="and the limit is 1,000"):
        Executor().submit(bytes, 1000).result(SECONDS)


def test_waiting_calls_can_be_cancelled_and_running_ones_only_by_their_job(site):
    executor = Executor(cpus=2)
    running, first, second, third = (executor.submit(until_released, x) for x in range(4))
    started(0)
    assert first.cancel()
    assert wait([first], SECONDS).done == {first}
    with pytest.raises(CancelledError):
        first.result()
    site("cancel", second.job.id)
    with pytest.raises(TaskError, match="was cancelled"):
        second.result(SECONDS)
    executor.shutdown(wait=False, cancel_futures=True)
    assert (third.cancelled(), running.running()) == (True, True)
    running.job.cancel()
    executor.shutdown()
    assert running.exception(0).state == "cancelled"
    assert [x.job.state for x in (first, third)] == ["cancelled"] * 2


def test_many_futures_take_one_thread_and_no_request_while_they_wait(site, monkeypatch):
    threads = threading.active_count()
    with Executor(held=True) as executor:
        futures = [executor.submit(square, x) for x in range(20)]
        assert threading.active_count() <= threads + 1
        futures[0].job.resume()
        futures[0].result(SECONDS)
        asked = []
        call = Transport.call

        def noting(self, method, path, answer, body=None, **query):
            if path == "/calls/updates":
                asked.extend(each.job for each in body.jobs)
            return call(self, method, path, answer, body, **query)

        monkeypatch.setattr(Transport, "call", noting)
        futures[5].job.resume()
        assert futures[5].result(SECONDS) == 25
        assert set(asked) - {futures[0].job.id} == {futures[5].job.id}
        executor.shutdown(cancel_futures=True)


@pytest.mark.parametrize("on", ["own", "far"])
def test_large_arguments_and_results_pass_by_the_logs(site, on):
    def reverse(data):
        os.write(1, b"reversing\n")
        return os.environ["HEADWAY_WORKER"], data[::-1]

    data = os.urandom(30 << 20)
    future = Executor(on=on, sandbox=True).submit(reverse, data)
    assert future.result(SECONDS) == (on, data[::-1])
    assert (future.job.logs(), future.job.logs(stderr=True)) == (b"reversing\n", b"")


def test_a_function_is_sent_once_and_prune_frees_it_all(site):
    site("prune", "--older-than", "0s")
    table = os.urandom(5 << 20)
    with Executor() as executor:
        assert list(executor.map(lambda x: table[x], range(3))) == list(table[:3])
    waiting = Executor(held=True).submit(square, 4)

    def stored():
        return sorted(x.stat().st_size >> 20 for x in (site.home / "payloads").iterdir())

    assert stored()[-1] in (5, 6)
    site("prune", "--older-than", "0s")
    assert max(stored()) < 5
    assert not list(site.home.glob("logs/**/*.reply"))
    waiting.job.resume()
    assert waiting.result(SECONDS) == 16


def test_only_its_owner_and_its_tasks_reach_a_jobs_calls(site):
    alice = site.user("alice")
    hers = Executor(home=alice.home, held=True).submit(square, 5)
    bob, admin = Transport(Home(site.user("bob").home)), Transport(Home(site.home))
    for stranger in (bob, admin):
        for method, path in [("GET", "calls"), ("PUT", "calls"), ("GET", "replies")]:
            with pytest.raises(headway.RefusedError, match="Only"):
                stranger.exchange(method, f"/jobs/{hers.job.id}/{path}/1")
    hers.job.resume()
    assert hers.result(SECONDS) == 25


def test_a_full_disk_refuses_a_payload_and_keeps_no_part_of_it(fresh, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounts = with_mounts('mount -t tmpfs -o size=64m none "$1"', disk)
    program = script(fresh, ON_A_SMALL_DISK, before=mounts, env={"HEADWAY_HOME": f"{disk}/home"})
    refusal, kept, failure, result = printed_by(program)
    assert "No space left on device. Make room there" in refusal
    assert (kept, result) == ([], 3)
    assert "Its reply cannot be sent. The server cannot store it" in failure


ON_A_SMALL_DISK = """
import json, os, subprocess, sys, headway

said = []
try:
    with headway.Executor() as executor:
        try:
            executor.submit(len, bytes(60 << 20))
        except headway.RefusedError as error:
            said += [str(error), os.listdir(os.environ["HEADWAY_HOME"] + "/payloads")]
        said += executor.submit(bytes, 60 << 20).exception().__notes__
        said.append(executor.submit(abs, -3).result())
finally:
    subprocess.run([sys.executable, "-m", "headway", "server", "stop"], capture_output=True)
print(json.dumps(said))
"""


FROM_ANOTHER_HOST = """
import json, os, headway
from lib.model import Model, fit

def where(rate):
    return os.environ["HEADWAY_WORKER"], fit(rate)

with headway.Executor(cwd="/", sandbox=True, on="far") as executor:
    [(worker, model)] = executor.map(where, [2])
    error = executor.submit(fit, 0).exception()
print(json.dumps([worker, type(model) is Model, model.weight, str(error.__cause__)]))
"""
MODEL = """
class Model:
    def __init__(self, weight):
        self.weight = weight

def fit(rate):
    from lib import constants
    return Model(constants.SCALE / rate)
"""


def test_a_client_and_a_worker_with_no_folder_in_common_and_the_users_own_modules(site, tmp_path):
    remote = site.user("carol")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/constants.py").write_text("SCALE = 10")
    (tmp_path / "lib/model.py").write_text(f"import lib.constants\n{MODEL}")
    (private := tmp_path / "private").mkdir()
    # Only the client sees what is in its folder.
    mounts = with_mounts('mount -t tmpfs none "$1" && mv lib main.py "$1" && cd "$1"', private)
    program = script(site, FROM_ANOTHER_HOST, before=mounts, env={"HEADWAY_HOME": str(remote.home)})
    *outcome, traceback = printed_by(program)
    assert outcome == ["far", True, 5.0]
    assert "return Model(constants.SCALE / rate)" in traceback


EDITED_WHILE_WAITING = """
import json, os, pathlib, sys, headway
import settings

def look():
    import unseen
    return settings.RATE, unseen.NAME, os.getcwd(), sys.executable, sys.argv[1:]

future = headway.Executor(held=True).submit(look)
pathlib.Path("settings.py").write_text("RATE = 'edited'")
future.job.resume()
print(json.dumps(future.result()))
"""


def test_a_task_has_the_clients_python_folder_and_modules_as_submitted(site, tmp_path):
    (tmp_path / "settings.py").write_text("RATE = 1")
    (tmp_path / "unseen.py").write_text("NAME = 'found'")
    assert printed_by(script(site, EDITED_WHILE_WAITING)) == [1, "found", str(tmp_path), PYTHON, []]


EDITED_BETWEEN_CALLS = """
import importlib, json, pathlib, warnings, headway
import settings

def rate(executor):
    return executor.submit(lambda: settings.RATE).result()

with headway.Executor() as executor, warnings.catch_warnings(record=True) as warned:
    rates = [rate(executor)]
    pathlib.Path("settings.py").write_text("RATE = 'edited'")
    rates += [rate(executor), rate(headway.Executor())]
    importlib.reload(settings)
    rates.append(rate(executor))
print(json.dumps([rates, [str(each.message) for each in warned]]))
"""


def test_an_executor_keeps_one_version_of_a_module_until_that_is_reloaded(site, tmp_path):
    (tmp_path / "settings.py").write_text("RATE = 1")
    rates, [warning] = printed_by(script(site, EDITED_BETWEEN_CALLS))
    assert rates == [1, 1, "edited", "edited"]
    assert warning.startswith(f"{tmp_path}/settings.py has been edited")


WITH_CHILDREN = """
import json, multiprocessing, pathlib, headway
from concurrent.futures import ProcessPoolExecutor
import settings

class Server:
    pass

def main(server):
    return settings.RATE, isinstance(server, Server)

def in_child(method, argument):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(main, argument).result()

executor = headway.Executor(held=True)
results = executor.map(in_child, ["fork", "spawn", "forkserver"], [Server()] * 3)
pathlib.Path("settings.py").write_text("RATE = 'edited'")
headway.Client().job("last").resume()
print(json.dumps(list(results)))
"""


def test_a_functions_children_have_its_scripts_definitions_and_its_modules(site, tmp_path):
    (tmp_path / "settings.py").write_text("RATE = 1")
    assert printed_by(script(site, WITH_CHILDREN)) == [[1, True]] * 3


WITH_GLOBALS = """
import functools, json, threading, headway

class Handle:
    def __reduce__(self):
        return threading.Lock, ()

DEVICE, HANDLE = "cpu", Handle()

class Model:
    def device(self):
        return DEVICE

def move(model):
    global DEVICE
    DEVICE = "cuda"
    with HANDLE:
        return model.device(), model

@functools.cache
def cached():
    pass

with headway.Executor() as executor:
    there, model = executor.submit(move, Model()).result()
    error = executor.submit(cached).exception()
print(json.dumps([there, model.device(), Model().device(), str(error)]))
"""


def test_a_call_shares_its_scripts_globals_and_its_result_leaves_the_scripts_classes_alone(site):
    *devices, error = printed_by(script(site, WITH_GLOBALS))
    assert devices == ["cuda", "cpu", "cpu"]
    assert error.endswith("so define it in a module and import it.")


def test_a_process_that_a_function_starts_from_its_own_script_does_not_reply_for_it(site):
    def launch():
        if "LOCAL_RANK" in os.environ:
            return "second"
        subprocess.run([sys.executable, *sys.argv], env=os.environ | {"LOCAL_RANK": "1"})
        os._exit(0)

    with pytest.raises(TaskError, match="exited before its function returned"):
        Executor().submit(launch).result(SECONDS)


FROZEN = """
import json, os, pathlib, headway

def work():
    import unseen
    pathlib.Path("written").write_text(unseen.NAME)
    pathlib.Path(os.environ["HEADWAY_RESULT"]).write_text('{"loss": 0.5}')
    return unseen.NAME

future = headway.Executor(snapshot=True, held=True).submit(work)
pathlib.Path("unseen.py").write_text("NAME = 'edited'")
future.job.resume()
print(json.dumps([future.result(), future.job.task(1).result]))
"""


def test_a_snapshot_also_freezes_what_a_function_imports_later(site, tmp_path):
    (tmp_path / "unseen.py").write_text("NAME = 'submitted'")
    assert printed_by(script(site, FROZEN)) == ["submitted", {"loss": 0.5}]
    assert (tmp_path / "written").read_text() == "submitted"


def test_of_several_nodes_each_makes_the_call_and_the_first_replies(site):
    def rank():
        print("rank", os.environ["HEADWAY_NODE_RANK"])
        return os.environ["HEADWAY_NODE_RANK"]

    future = Executor(nodes=2, sandbox=True).submit(rank)
    assert future.result(SECONDS) == "0"
    assert future.job.logs(node=1) == b"rank 1\n"


def test_a_program_waits_at_its_exit_for_its_futures(site):
    text = "import headway\nheadway.Executor().submit(abs, -3).add_done_callback(%s)"
    assert printed_by(script(site, text % "lambda future: print(future.result())")) == 3


INTERRUPTED = """
import pathlib, time, headway

def work(x):
    pathlib.Path(f"started-{x}").touch()
    time.sleep(600)

executor = headway.Executor(cpus=2)
futures = [executor.submit(work, x) for x in (0, 1)]
pathlib.Path("started-main").touch()
"""


@pytest.mark.parametrize(
    "ending", ["with executor: futures[0].result()", "futures[0].result()", "executor.shutdown()"]
)
def test_ctrl_c_cancels_the_tasks(site, ending):
    program = script(site, INTERRUPTED + ending)
    started("main")
    started(0)
    program.send_signal(signal.SIGINT)
    assert program.communicate(timeout=SECONDS)[1].endswith("KeyboardInterrupt\n")
    until(lambda: [job.state for job in Client().jobs()[-2:]] == ["cancelled"] * 2)


STUDY = """
import json
from concurrent.futures import FIRST_COMPLETED, wait
import headway, optuna

def loss(x):
    if x is None:
        raise FloatingPointError("diverged")
    return (x - 2) ** 2

optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1, n_startup_trials=4))
with headway.Executor() as executor:
    running = {}
    while running or len(study.trials) < 10:
        while len(running) < 2 and len(study.trials) < 10:
            trial = study.ask()
            x = trial.suggest_float("x", -10, 10)
            running[executor.submit(loss, None if trial.number == 3 else x)] = trial
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            trial = running.pop(future)
            try:
                study.tell(trial, future.result())
            except FloatingPointError:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
print(json.dumps([[each.state.name, each.params["x"], each.value] for each in study.trials]))
"""


def test_optuna_asks_and_is_told(site):
    trials = printed_with_integrations(site, STUDY)
    assert trials.pop(3)[::2] == ["FAIL", None]
    assert trials == [["COMPLETE", x, (x - 2) ** 2] for _, x, _ in trials]
    assert len(trials) == 9


TRAINING = """
import json, headway, torch

class Net(torch.nn.Linear):
    pass

def train(net):
    for batch in torch.utils.data.DataLoader(torch.ones(4, 1), batch_size=4, num_workers=1):
        net(batch).sum().backward()
    net.weight.data -= 0.5 * net.weight.grad
    torch.save(net, "net.pt")
    return net.state_dict()

net = Net(1, 1, bias=False)
torch.nn.init.zeros_(net.weight)
net.load_state_dict(headway.Executor().submit(train, net).result())
saved = torch.load("net.pt", weights_only=False)
print(json.dumps([net.weight.item(), saved.weight.item(), type(saved) is Net]))
"""


def test_pytorch_trains_saves_and_returns_a_model_whose_class_is_in_the_script(site):
    assert printed_with_integrations(site, TRAINING) == [-2, -2, True]


@pytest.mark.filterwarnings("ignore::headway.HeadwayWarning")
def test_futures_outlast_a_restart_a_crash_and_a_stop_of_the_server(site):
    with Executor(cpus=2) as executor:
        futures = [executor.submit(until_released, x) for x in range(2)]
        started(0)
        site("server", "restart")
        kill(site.server_pid)
        site("jobs")  # Any job command starts a server, unless the executor has done so.
        stopped = site.server_pid
        os.kill(stopped, signal.SIGTERM)
        until(lambda: not alive(stopped))
        site.release()
        site("jobs")
        assert [future.result(SECONDS) for future in futures] == [0, 1]
    assert futures[0].job.task(1).attempts == 1
