"""sbatch on a real server, with a worker of its own and one that has joined."""

import os
import re
import socket
import subprocess
import sys
from datetime import date
from pathlib import Path
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

import pytest

from headway import Client
from tests.end_to_end.driver import COMMAND_SECONDS, until
from tests.end_to_end.lab import Lab

WAIT = "until [ -e release ]; do sleep 0.05; done"
SHOW = "env | grep -E '^(SLURM|ENVIRONMENT)'"


class Front:
    """The commands as a user has them: on PATH, in a folder of the test's own."""

    def __init__(self, lab):
        self.lab, self.folder = lab, lab.folder
        self.client = Client(lab.home)
        self.bin = Path(lab("slurm", "path").stdout.strip())

    def __call__(self, *arguments, code=0, env=None, **options):
        result = subprocess.run(
            [self.bin / "sbatch", *map(str, arguments)],
            env=self.lab.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
            **options,
        )
        assert result.returncode == code, (result.stderr, [*map(self.read, self.outputs())])
        assert "Traceback" not in result.stderr
        return result

    def submit(self, *arguments, **options):
        return self.client.job(self("--parsable", *arguments, **options).stdout.strip())

    def output(self, *arguments, **options):
        return self.read(f"slurm-{self.submit('--wait', *arguments, **options).id}.out")

    def variables(self, *arguments):
        lines = self.output(*arguments, "--wrap", SHOW).splitlines()
        return dict(line.removeprefix("SLURM_").split("=", 1) for line in lines)

    def read(self, name):
        return (self.folder / name).read_text()

    def outputs(self):
        return sorted(path.name for path in self.folder.glob("*.out"))


@pytest.fixture(scope="module")
def _lab(tmp_path_factory):
    """The second worker's Python has another path, as that of another installation would."""
    folder = tmp_path_factory.mktemp("sbatch")
    lab = Lab(folder / "home", folder)
    lab.env = {x: value for x, value in lab.env.items() if not x.startswith(("SLURM", "SBATCH"))}
    lab.env |= {"HOME": str(folder), "XDG_DATA_HOME": str(folder / "data")}
    lab.open("--name", "head", "--cpus", 2, "--memory", "2G", "--gpus", 2, "--label", "gpu")
    (folder / "elsewhere").symlink_to(sys.prefix)
    other = [folder / "elsewhere/bin/python"]
    lab.join("far", options=["--cpus", 2, "--memory", "2G", "--label", "ssd"], before=other)
    yield lab
    lab.close()


@pytest.fixture
def sbatch(_lab, tmp_path):
    _lab.folder = tmp_path
    front = Front(_lab)
    yield front
    _lab.release()
    for job in [front.client.job(each.id) for each in front.client.jobs(finished=0)]:
        job.cancel()
        job.wait()


def test_a_script_is_copied_and_runs_with_its_arguments_and_no_placeholders(sbatch):
    script = sbatch.folder / "job.sh"
    script.write_text('#!/bin/bash\n#SBATCH -J {a} -o %x-%4j.log -H\necho "$@" {index}; echo e >&2')

    said = sbatch("job.sh", "-J", "a {job}").stdout
    script.unlink()
    job = sbatch.client.job("last")
    job.resume()

    assert said == f"Submitted batch job {job.id}\n"
    assert job.wait().state == "succeeded"
    assert sbatch.read(f"{{a}}-{job.id:04}.log") == "-J a {job} {index}\ne\n"


def test_the_command_line_beats_variables_and_they_beat_directives(sbatch):
    script = (
        "#!/bin/sh\n#SBATCH -J s -A s -q s\necho $SLURM_JOB_NAME $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS"
    )
    env = {"SBATCH_JOB_NAME": "v", "SBATCH_ACCOUNT": "v"}

    assert sbatch.output("-J", "c", input=script, env=env) == "c v s\n"


def test_a_plain_job_has_slurms_variables_and_no_count_of_tasks(sbatch):
    found = sbatch.variables("-p", "short")

    assert found["JOB_ID"] == found["JOBID"] == str(sbatch.client.job("last").id)
    assert found["JOB_NODELIST"] == found["SLURMD_NODENAME"] == socket.gethostname()
    assert (found["JOB_PARTITION"], found["SUBMIT_DIR"]) == ("short", str(sbatch.folder))
    assert found.keys().isdisjoint({"NTASKS", "ARRAY_TASK_ID", "RESTART_COUNT", "JOB_GPUS"})


def test_tasks_that_fit_no_worker_span_two_and_the_script_runs_once(sbatch):
    found = sbatch.variables("-n", 3)

    assert sbatch.read(*sbatch.outputs()).count("SLURM_JOB_ID=") == 1
    assert (found["NNODES"], found["TASKS_PER_NODE"], found["CPUS_ON_NODE"]) == ("2", "2,1", "2")
    assert found["JOB_NODELIST"] == "127.0.0.1,127.0.0.2"
    assert not list(sbatch.folder.glob("*.rank*"))


def test_an_exclusive_job_is_told_all_that_its_worker_has(sbatch):
    found = sbatch.variables("--exclusive", "-p", "gpu")

    assert (found["CPUS_ON_NODE"], found["TASKS_PER_NODE"]) == ("2", "2")
    assert (found["GPUS_ON_NODE"], found["JOB_GPUS"]) == ("2", "0,1")


def test_a_job_that_takes_all_memory_is_told_only_what_it_asked_for(sbatch):
    script = "echo $CUDA_VISIBLE_DEVICES $SLURM_GPUS_ON_NODE $SLURM_CPUS_ON_NODE $HEADWAY_CPUS"

    assert sbatch.output("--mem", 0, "--gpus", 1, "--wrap", script) == "0 1 1 2\n"


def test_each_element_has_its_own_id_input_and_output(sbatch):
    for index in (3, 6, 9):
        (sbatch.folder / f"in{index:02}").write_text(f"input{index}\n")
    script = "echo $(cat) $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID"

    job = sbatch.submit("-W", "-a", "3-9:3%1", "-i", "in%2a", "--wrap", script).id

    assert [sbatch.read(f"slurm-{job}_{index}.out") for index in (3, 6, 9)] == [
        f"input3 {job + 1} {job} 3\n",
        f"input6 {job + 2} {job} 6\n",
        f"input9 {job} {job} 9\n",
    ]


def test_elements_that_share_a_file_lose_no_output(sbatch):
    sbatch("-W", "-a", "1-6", "-o", "logs/all", "--wrap", "echo $SLURM_ARRAY_TASK_ID")

    assert sorted(sbatch.read("logs/all").split()) == list("123456")


def test_wait_exits_with_the_highest_code_and_never_with_0_for_a_failure(sbatch):
    sbatch("-W", "-a", "0,7,3", "--wrap", "exit $SLURM_ARRAY_TASK_ID", code=7)
    sbatch("-W", "--wrap", "kill -9 $$", code=1)
    sbatch("-W", "-i", "missing", "--wrap", "true", code=2)


def test_what_a_script_leaves_running_is_ended(sbatch):
    pid = int(sbatch.output("--wrap", "sleep 600 & echo $!"))

    assert not os.path.exists(f"/proc/{pid}")


def test_dependencies_name_jobs_and_elements(sbatch):
    array = sbatch.submit("-H", "-a", "0-2", "--wrap", "exit $((SLURM_ARRAY_TASK_ID == 2))")
    conditions = {
        f"afterok:{array.id}_1:{array.id + 1}": "succeeded",
        f"afternotok:{array.id},after:{array.id}": "succeeded",
        f"{array.id},singleton": "succeeded",
        f"afterok:{array.id}": "skipped",
    }
    jobs = {x: sbatch.submit("-J", x, "-d", x, "--wrap", "true") for x in conditions}

    assert {job.state for job in jobs.values()} == {"waiting"}
    array.resume()
    assert {x: job.wait().state for x, job in jobs.items()} == conditions
    assert "Job dependency problem" in sbatch("-d", 99999, "--wrap", "true", code=1).stderr


def test_the_signal_comes_before_the_limit(sbatch):
    """The limit is cut once the trap is set, which makes the signal due."""
    script = f"trap 'echo warned; exit' USR1; : > ready; {WAIT}"
    job = sbatch.submit("-t", 60, "--signal", "B:USR1@1200", "--wrap", script)
    until((sbatch.folder / "ready").exists)
    job.update(time=1200.01)

    assert job.wait().state == "succeeded"
    assert sbatch.read(f"slurm-{job.id}.out") == "warned\n"


@pytest.mark.parametrize(("mode", "kept"), [("append", "run\nrun 1\n"), ("truncate", "run 1\n")])
def test_a_requeued_job_counts_its_restarts(sbatch, mode, kept):
    script = "echo run $SLURM_RESTART_COUNT; [ $SLURM_RESTART_COUNT ] || exec sleep 600"
    job = sbatch.submit("--open-mode", mode, "-o", "x.out", "--wrap", script)
    until(lambda: sbatch.outputs() and sbatch.read("x.out"))

    job.requeue()

    assert job.wait().state == "succeeded"
    assert re.sub("headway: .*\n", "", sbatch.read("x.out")) == kept


@pytest.mark.parametrize(("worker", "folder"), [("head", "."), ("far", ".."), ("far", ".")])
def test_the_output_of_a_cancelled_job_says_why_it_ends(sbatch, worker, folder):
    """A file outside the job's folder is written through the server."""
    name = f"{folder}/{worker}.log"
    # No command runs in the foreground, or the shell would add that it was terminated.
    script = "trap 'echo trapped; exit' TERM; sleep 600 & echo begun; : > begun; wait"
    job = sbatch.submit("-w", worker, "-o", name, "--wrap", script)
    until((sbatch.folder / "begun").exists)

    job.cancel()
    job.wait()

    until(lambda: "It was cancelled or requeued. ***\n" in sbatch.read(name))
    first, *rest = sbatch.read(name).splitlines()
    said, trapped = sorted(rest)
    assert (first, trapped) == ("begun", "trapped")
    assert said.startswith(f"headway: *** Ending task {job.id}.1 on {worker} at ")


def test_the_error_file_of_a_job_that_runs_out_of_memory_says_so(sbatch):
    script = f"#!{sys.executable}\nimport time; held = b'x' * 10**8; time.sleep(600)"

    sbatch("-W", "--mem", 30, "-o", "x.out", "-e", "x.err", input=script, code=1)

    until(lambda: "It passed its memory limit of 30M" in sbatch.read("x.err"))
    assert sbatch.read("x.out") == ""


def test_a_job_has_its_submitters_limits_and_may_log_to_dev_stdout(sbatch):
    def set_limit():
        setrlimit(RLIMIT_NOFILE, (321, getrlimit(RLIMIT_NOFILE)[1]))

    job = sbatch.submit("-W", "-o", "/dev/stdout", "--wrap", "ulimit -n", preexec_fn=set_limit)

    assert job.logs() == b"321\n"


def test_a_script_that_renames_its_job_is_warned_and_goes_on(sbatch):
    script = "set -e; scontrol update job $SLURM_JOB_ID name=x TimeLimit=5; squeue -ho '%j %l'"

    warning, listed = sbatch.output("-J", "old", "--wrap", script).splitlines()

    assert "name stays as it was submitted" in warning
    assert listed == "old 5:00"


def test_export_none_leaves_the_submitters_variables_behind(sbatch):
    script = 'echo "$A,$B"; sbatch --parsable --wrap "echo inner \\$SLURM_NTASKS" -W -o inner'

    said = sbatch.output("--export", "B=2", "-n1", "--wrap", script, env={"A": "1"})

    assert said.splitlines()[0] == ",2"
    assert sbatch.read("inner") == "inner\n"


@pytest.mark.parametrize("start", ["#!/bin/sh", "#!/bin/bash -l", "#!/bin/bash\n. /etc/profile"])
def test_a_job_finds_the_commands_of_its_workers_installation(sbatch, start):
    script = f'{start}\nhead -1 "$(command -v sbatch)"; PYTHONHOME=/nowhere sbatch --version'

    *_, launcher, version = sbatch.output("-C", "ssd", input=script).splitlines()

    assert launcher.endswith("/elsewhere/bin/python -E")
    assert version.startswith("slurm ")


def test_a_job_has_the_functions_that_bash_exported(sbatch):
    env = {"BASH_FUNC_module%%": '() { echo "it\'s $*"\n}'}

    assert sbatch.output(input="#!/bin/bash\nmodule load x", env=env) == "it's load x\n"


def test_a_reservation_is_a_booking(sbatch):
    booking = sbatch.client.book("now", for_="1h", name="demo", on="far")
    try:
        assert sbatch.output("--reservation", "demo", "--wrap", "echo $HEADWAY_WORKER") == "far\n"
        assert sbatch.client.job("last").show().booking == booking.id
    finally:
        booking.cancel()
    refusal = sbatch("--reservation", "demo", "--wrap", "true", code=1).stderr
    assert "Requested reservation is invalid" in refusal


def test_test_only_and_a_refusal_make_no_job(sbatch):
    before = sbatch.client.jobs()

    day = f"{date.today().year + 2}-01-02"
    estimate = sbatch("--test-only", "-b", day, "-G1", "--wrap", "true")
    refusal = sbatch("-c", 3, "--wrap", "true", code=1).stderr.splitlines()

    assert (estimate.stdout, sbatch.client.jobs()) == ("", before)
    assert estimate.stderr == (
        f"sbatch: Job 0 to start at {day}T00:00:00 "
        "using 1 processors on nodes head in partition main\n"
    )
    assert "3 CPUs" in refusal[0]
    assert refusal[1] == (
        "sbatch: error: Batch job submission failed: Requested node configuration is not available"
    )


def test_headway_slurm_gives_slurms_exit_codes(sbatch):
    assert "unrecognized option '--x'" in sbatch.lab("slurm", "sbatch", "--x", code=255).stderr
    assert "must start with #!" in sbatch.lab("slurm", "sbatch", input="true", code=1).stderr
    assert "Slurm's own" in sbatch(env={"HEADWAY_SITE_COMMAND": "1"}, code=127).stderr


def test_the_commands_start_without_click_or_anything_heavy():
    program = "import sys, headway_slurm.entry, headway_slurm.sbatch; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())

    assert "headway.client.client" in modules
    assert modules.isdisjoint({"asyncio", "click", "headway.cli", "psutil", "rich", "tempfile"})
