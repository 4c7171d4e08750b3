import os
import warnings

import pytest

from headway import BadInputError, HeadwayWarning
from headway.client.submission import build_submission

HEADER = "#!/bin/bash\n#SBATCH --array=1-9\n"
READS_ITS_INDEX = HEADER + 'sed -n "${SLURM_ARRAY_TASK_ID}p" samples\n'


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.sh").write_text(READS_ITS_INDEX)
    return tmp_path / "x.sh"


def verdict(command=("./x.sh",), **options):
    """The refusal, or else "warned" or "quiet"."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HeadwayWarning)
        try:
            build_submission(command, {"shell": isinstance(command, str), **options})
        except BadInputError as error:
            return str(error)
    return "warned" if any("#SBATCH" in str(each.message) for each in caught) else "quiet"


@pytest.mark.parametrize(
    "command",
    [
        ["./x.sh", "a"],
        ["bash", "x.sh"],
        ["/bin/bash", "-l", "-euo", "pipefail", "x.sh"],
        ["env", "A=1", "timeout", "1h", "sh", "x.sh"],
        ["bash", "-lc", "true; ./x.sh"],
        "./x.sh > log 2>&1",
        "mkdir -p out&&A=1 bash 'x.sh'|tee log",
        "true\nsource x.sh",
        "for i in 1 2; do ./x.sh $i; done",
        "cd sub && bash ../x.sh",
    ],
)
def test_a_script_whose_variables_would_be_empty_is_refused_however_it_is_run(command):
    os.mkdir("sub")

    refusal = verdict(command, cpus=2)

    assert "reads SLURM_ARRAY_TASK_ID, which would be empty" in refusal
    assert "`headway slurm sbatch " in refusal


def test_so_is_one_in_a_file_of_commands():
    assert "would be empty" in verdict((), each_command=["true", "bash x.sh"], cpus=1)


@pytest.mark.parametrize(
    "command",
    [
        ["cat", "x.sh"],
        ["sbatch", "x.sh"],
        ["python", "other.py", "x.sh"],
        ["env"],
        "headway slurm sbatch x.sh",
        "echo 'bash x.sh'",
        "echo it's x.sh",
    ],
)
def test_a_command_that_only_names_it_is_let_be(command):
    assert verdict(command) == "quiet"


@pytest.mark.parametrize(
    "line",
    [
        "echo $SLURM_X",
        'echo "SLURM_X=$SLURM_X"',
        'echo "run #1 of ${SLURM_X}"',
        "echo ${SLURM_X%_*}",
        "echo ${SLURM_X:0:2}",
        "echo ${#SLURM_X}",
        ": ${SLURM_X:?}",
        "i=$((2 * (SLURM_X - 1)))",
        "export SLURM_X=$SLURM_X",
        "echo ${SLURM_X:-1}; echo $SLURM_X",
        "bash -c 'echo $SLURM_X'",
        "python -c 'print(os.environ[\"SLURM_X\"])'",
        "Rscript -e 'Sys.getenv(\"SLURM_X\")'",
    ],
)
def test_each_way_to_read_a_variable_counts(script, line):
    script.write_text(HEADER + line)

    assert "reads SLURM_X," in verdict(cpus=1)


@pytest.mark.parametrize(
    "line",
    [
        "echo ${SLURM_X:-1} ${SLURM_X-1} ${SLURM_X:+yes} $((${SLURM_X:-1} + 1))",
        ": ${SLURM_X:=1}\necho $SLURM_X",
        "SLURM_X=${SLURM_X:-1}\necho $SLURM_X",
        'if [ -z "$SLURM_X" ]; then\n  SLURM_X=1\nfi',
        "# echo $SLURM_X\ntrue  # and $SLURM_X",
        "echo SLURM_X $MY_SLURM_X",
        "python -c 'os.environ.get(\"SLURM_X\", 1)'",
    ],
)
def test_one_that_has_a_value_or_is_not_read_draws_only_a_warning(script, line):
    script.write_text(HEADER + line)

    assert verdict(cpus=1) == "warned"


def test_a_variable_may_be_given_but_is_not_inherited_from_a_batch_job(monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "1")
    sweep = {"array": "1-9", "cpus": 1}

    assert "would be empty" in verdict(**sweep)
    assert verdict(env={"SLURM_ARRAY_TASK_ID": "{index}"}, **sweep) == "warned"
    assert verdict("SLURM_ARRAY_TASK_ID={index} ./x.sh", **sweep) == "warned"


@pytest.mark.parametrize("need", [{"cpus": 1}, {"gpus": 1}, {"memory": "1G"}, {"time": 60}])
def test_it_is_refused_until_a_need_is_given(script, need):
    script.write_text("#!/bin/sh\nset -e\n#SBATCH --gpus=2\ntrain\n")

    assert "would be ignored. Submit it with `headway slurm sbatch ./x.sh`" in verdict(name="x")
    assert verdict(**need) == "warned"


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh\necho $SLURM_X\n",
        "#!/bin/sh\n##SBATCH --gpus=2\n",
        f"#!/bin/sh\nsbatch <<'END'\n{READS_ITS_INDEX}END\n",
        f'template = """{READS_ITS_INDEX}"""\n',
    ],
)
def test_a_script_without_directives_of_its_own_is_let_be(script, text):
    script.write_text(text)

    assert verdict() == "quiet"


def test_a_script_saved_on_windows_is_still_known(script):
    script.write_bytes(b"\xef\xbb\xbf#SBATCH -c2\r\n# caf\xe9\r\necho $SLURM_X\r\n")

    assert "reads SLURM_X," in verdict(["bash", "x.sh"], cpus=1)


def test_a_stored_script_is_not_judged():
    assert verdict(["x.sh"], script=READS_ITS_INDEX.encode()) == "quiet"


def test_a_pipe_is_not_opened_and_a_huge_file_is_not_read():
    os.mkfifo("pipe")
    with open("huge", "wb") as file:
        file.truncate(1 << 40)

    assert [verdict(["bash", name]) for name in ("pipe", "huge", "/dev/zero")] == ["quiet"] * 3
