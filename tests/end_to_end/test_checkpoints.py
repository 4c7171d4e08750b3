"""Who is asked to checkpoint, what counts as having done so, and what the next attempt finds."""

import os
import shlex
from pathlib import Path

import pytest

from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, alive, until

SAVER = """
import os, pathlib, signal, sys, time

state = pathlib.Path(os.environ["HEADWAY_CHECKPOINT_DIR"], "state")
if state.exists():
    sys.exit(print("resumed"))

def save(*_):
    time.sleep(0.2)
    exec(sys.argv[1])

signal.signal(signal.SIGUSR1, save)
print("began")
print(os.getpid(), file=open("pids", "a"), flush=True)
time.sleep(600)
"""
SAVES = "state.touch(); print('saved'); sys.exit()"
HALF_SAVES = "state.with_name('draft').touch(); raise OSError(28)"
HOLD = "echo $$ >> pids; sleep 600 & wait"
CHECKPOINTS = ("--preempt", "checkpoint", "--cpus", 2)


def saver(on_signal=SAVES):
    return shlex.join([PYTHON, "saver.py", on_signal])


@pytest.fixture(autouse=True)
def _saver(tmp_path):
    (tmp_path / "saver.py").write_text(SAVER)


def preempt(headway, script, *options, grace="20s"):
    """Run a script until it is preempted. Returns its job, and its first attempt."""
    job = headway.shell(script, *CHECKPOINTS, "--grace", grace, *options)
    headway.pids(1)
    headway("submit", "--now", "--", "true")
    return job, until(lambda: (x := headway.json("show", f"{job}.1")["history"][0])["ended"] and x)


def story(headway, job):
    return " ".join(line["text"] for line in headway.json("show", job)["story"])


@pytest.mark.parametrize(
    "script",
    [
        "{saver}",
        "{saver}; echo $HEADWAY_ATTEMPT >> published",
        "trap 'echo $HEADWAY_ATTEMPT >> published' EXIT; {saver} | cat",
        "sh -c 'trap : USR1; timeout 600 \"$@\"; echo $HEADWAY_ATTEMPT >> published' sh {saver}",
        "bash -c 'trap : EXIT; while sleep 0.1; do :; done' & {saver}; kill $!",
        PYTHON
        + " -c 'import os, subprocess, sys; subprocess.run(sys.argv[1:]);"
        + ' print(os.environ["HEADWAY_ATTEMPT"], file=open("published", "a"))\' {saver}',
    ],
    ids=["alone", "then", "exit trap", "nested", "helper", "python"],
)
def test_the_program_saves_and_its_wrapper_goes_no_further(headway, script):
    job, first = preempt(headway, script.replace("{saver}", saver()))

    assert (first["checkpointed"], first["exit_code"]) == (True, 0)
    headway("wait", job)
    assert headway("logs", job, "--attempt", 1).stdout == "began\nsaved\n"
    assert headway("logs", job).stdout == "resumed\n"
    assert headway.lines("published") == (["2"] if "published" in script else [])
    assert "Checkpointed for job" in story(headway, job)


def test_only_the_topmost_program_that_catches_the_signal_gets_it(headway):
    child = shlex.quote(f"trap 'touch child' USR1; {HOLD}")
    parent = "import signal, subprocess, sys; signal.signal(signal.SIGUSR1, lambda *_: sys.exit())"
    run = f"{parent}; subprocess.Popen(sys.argv[1:]).wait()"

    _, first = preempt(headway, f"trap 'touch shell' USR1; {PYTHON} -c '{run}' sh -c {child}")

    assert (first["checkpointed"], "wrote nothing in its folder" in first["message"]) == (
        True,
        True,
    )
    assert not any((headway.folder / name).exists() for name in ("shell", "child"))
    assert not alive(headway.pids(1)[0])


def test_a_shell_is_asked_if_nothing_below_it_catches_the_signal(headway):
    save = "(sleep 1.5; touch $HEADWAY_CHECKPOINT_DIR/state) & exit 99"

    job, first = preempt(headway, f"trap '{save}' USR1; {HOLD}")

    assert first["checkpointed"]
    assert Path(headway.json("show", job)["checkpoint_dir"], "state").exists()


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (f"{HOLD}; touch published", "nothing in it catches SIGUSR1"),
        (f"trap : EXIT; {HOLD}; touch published", "it died of SIGUSR1"),
        (f"{saver('os.abort()')}; touch published", "it was killed while it saved"),
        (f"{saver('1 / 0')}; touch published", "it failed, and saved nothing"),
        (f"{saver(HALF_SAVES)}; touch published", "it exited with 1"),
        (f"{saver('sys.exit()')} & sleep 600; touch published", "only a part of it catches"),
        (f"({HOLD}) | dd of=/dev/null; touch published", "nothing in it catches SIGUSR1"),
        (f"{saver('pass')}; touch published", "it had not exited when its grace time was over"),
    ],
    ids=["uncaught", "exit trap", "crash", "exception", "half", "helper", "dd", "overrun"],
)
def test_a_task_that_has_not_saved_is_reported_as_restarted(headway, script, why):
    grace = "1s" if "grace time" in why else "20s"

    job, first = preempt(headway, f"ulimit -c 0; {script}", "--stdout", "log", grace=grace)

    assert (first["checkpointed"], why in first["message"]) == (False, True)
    assert "Restarted for job" in story(headway, job)
    assert "Checkpointed" not in story(headway, job)
    headway.pids(2)
    assert headway.lines("log") in ([], ["began"]) or "with 1" in why  # Its folder is not empty.
    assert not (headway.folder / "published").exists()


@pytest.mark.contract
def test_at_its_time_limit_a_task_saves_and_its_retry_goes_on_and_appends(headway):
    options = ("--time", "1h", "--retries", 1, "--stdout", "log", "--stderr", "log")
    when_released = saver(f"os.system('touch asked; {UNTIL_RELEASED}'); {SAVES}")
    job = headway.shell(f"{when_released}; echo published", *CHECKPOINTS, *options)
    headway.time_out_first_attempt(job)

    headway("wait", job)

    first, _ = headway.json("show", f"{job}.1")["history"]
    assert (first["failure"], first["checkpointed"]) == ("time", True)
    assert "Checkpointed at its time limit" in story(headway, job)
    assert headway.lines("log") == ["began", "saved", "resumed", "published"]
    assert headway("logs", job).stdout.split() == headway.lines("log")
    attempts = [headway("logs", job, "--attempt", n).stdout for n in (1, 2)]
    assert attempts == ["began\nsaved\n", "resumed\npublished\n"]


def test_a_worker_that_is_stopped_lets_even_a_paused_task_save(fresh):
    (fresh.folder / "saver.py").write_text(SAVER)
    job = fresh.shell(f"{saver()}; echo $HEADWAY_ATTEMPT >> published", *CHECKPOINTS[:2])
    fresh.pids(1)
    fresh("pause", job)
    until(lambda: fresh.state(job) == "paused")

    fresh("server", "stop", "--force")
    fresh("resume", job)

    fresh("wait", job)
    assert fresh.json("show", f"{job}.1")["history"][0]["checkpointed"]
    assert (fresh("logs", job).stdout, fresh.lines("published")) == ("resumed\n", ["2"])


def test_the_folder_stays_until_its_job_is_pruned(fresh):
    fresh("run", *CHECKPOINTS[:2], "--shell", "echo best > $HEADWAY_CHECKPOINT_DIR/model")

    folder = fresh.json("show", "last")["checkpoint_dir"]
    fresh("server", "stop")
    assert Path(folder, "model").read_text() == "best\n"
    assert folder in fresh("show", "last").stdout
    assert folder in fresh("show", "last.1").stdout

    fresh("prune", "--older-than", "0s")
    assert list((fresh.home / "checkpoints").iterdir()) == []


@pytest.mark.parametrize(
    "route", ["apart apart apart", "shares apart shares", "apart shares apart"]
)
def test_outputs_and_log_are_whole_wherever_each_attempt_runs(lab, route):
    """Each attempt adds to two outputs. The first alone writes a third."""
    lab.open()
    for name, options in {"shares": [], "apart": ["--no-shared-fs"]}.items():
        if name in route:
            lab.join(name, options=options)
            lab("worker", "drain", name)
    script = """echo $HEADWAY_ATTEMPT | tee -a steps epochs/$HEADWAY_ATTEMPT
        echo $HEADWAY_ATTEMPT >> $HEADWAY_CHECKPOINT_DIR/state
        [ $HEADWAY_ATTEMPT != 1 ] || echo first > config
        (cd $HEADWAY_CHECKPOINT_DIR; mkdir $HEADWAY_ATTEMPT; ln -sfn $HEADWAY_ATTEMPT latest)
        trap exit USR1; [ $HEADWAY_ATTEMPT = 3 ] || { sleep 600 & echo >> $READY; wait; }"""
    ready = lab.folder.with_name("ready")
    terms = ("--time", "1h", "--env", f"READY={ready}", "--stdout", "log")
    outputs = [word for x in ("steps", "epochs/", "config") for word in ("--output", x)]
    job = lab.shell(script, *CHECKPOINTS[:2], *terms, *outputs)

    for attempt, name in enumerate(route.split(), 1):
        lab("worker", "resume", name)
        if attempt > 1:
            lab("retry", job, "--time", "1h")
        if attempt < 3:
            until(lambda attempt=attempt: len(lab.lines(ready)) == attempt)
            lab.run_out_of_time(job)
        lab("wait", job, code=0 if attempt == 3 else 1)
        lab("worker", "drain", name)

    shown = lab.json("show", job)
    assert lab.lines("steps") == lab.lines("log") == ["1", "2", "3"]
    assert sorted(path.name for path in (lab.folder / "epochs").iterdir()) == ["1", "2", "3"]
    assert (lab.lines("config"), shown["partial_outputs"]) == (["first"], None)
    assert Path(shown["checkpoint_dir"], "state").read_text() == "1\n2\n3\n"
    assert os.readlink(Path(shown["checkpoint_dir"], "latest")) == "3"
    lab("prune", "--older-than", "0s")
    assert sorted(x.name for x in lab.folder.iterdir()) == ["config", "epochs", "log", "steps"]
