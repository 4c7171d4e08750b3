"""Which words of a command are scripts, and their digests."""

import hashlib
import os
import shlex

import pytest

from headway.model.commands import Command
from headway.model.limits import MAX_DIGESTED_BYTES
from headway.worker.processes.script_versions import digests, named_by

SCRIPTS = ("train.py", "run.sh", "tool", "a b.py", "fit.R", "model.py")
OTHERS = ("sub/train.py", "pkg/mod.py", "pkg/__main__.py", "src/lib/cli.py")


@pytest.fixture
def folder(tmp_path):
    for name in (*SCRIPTS, *OTHERS):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n# {name}\n")
    (tmp_path / "data.csv").write_text("a,b\n")
    (tmp_path / "compiled").write_bytes(b"\x7fELF")
    return tmp_path


def versions(folder, argv, script=None):
    cwd = os.fsencode(folder)
    command = Command(tuple(map(os.fsencode, argv)), cwd, script=script)
    return digests(named_by(command, command.argv, {b"HOME": cwd, b"DIR": b"sub"}), cwd)


@pytest.mark.parametrize("in_shell", [False, True])
@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("python train.py --data data.csv --out model.py", ["train.py"]),
        ("/opt/env/bin/python3.12 -u -E -W ignore ./train.py", ["train.py"]),
        ("python 'a b.py'", ["a b.py"]),
        ("python tool data.csv", ["tool"]),
        ("python -m pkg.mod model.py", ["pkg/mod.py"]),
        ("python -um pkg", ["pkg/__main__.py"]),
        ("python -m lib.cli", ["src/lib/cli.py"]),
        ("python -m torch.distributed.run --nproc-per-node 2 train.py", ["train.py"]),
        ("torchrun --standalone --nproc-per-node 2 train.py model.py", ["train.py"]),
        ("srun -n 2 torchrun -m pkg.mod model.py", ["pkg/mod.py"]),
        ("accelerate launch --config_file data.csv train.py", ["train.py"]),
        ("uv run train.py", ["train.py"]),
        ("env A=1 timeout 10 ./tool ./run.sh", ["tool"]),
        ("xvfb-run -a python -u train.py", ["train.py"]),
        ("./run.sh python train.py", ["run.sh", "train.py"]),
        ("./tool data.csv model.py", ["tool"]),
        ("bash -eo pipefail run.sh", ["run.sh"]),
        ("sh -ec 'python train.py'", ["train.py"]),
        ("Rscript --vanilla fit.R", ["fit.R"]),
        ("true", []),
        ("./compiled data.csv", []),
        ("wc -l train.py", []),
        ("grep python train.py", []),
        ("zgrep perl data.csv", []),
        ("srun generate --out model.py", []),
        ("python -c pass train.py", []),
        ("python -m black train.py", []),
        ("perl -ne print train.py", []),
        ("python missing.py model.py", []),
        ("python", []),
    ],
)
def test_a_word_is_a_script_by_its_place(folder, line, names, in_shell):
    argv = ["bash", "-c", line] if in_shell else shlex.split(line)
    assert list(versions(folder, argv)) == names


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("A=1 python train.py<data.csv 2>&1|tee log&&./run.sh", ["train.py", "run.sh"]),
        ("if true; then python \\\n train.py; fi # python model.py", ["train.py"]),
        ("cd sub && python train.py", ["sub/train.py"]),
        ('(cd "$DIR"; python train.py); python train.py', ["sub/train.py", "train.py"]),
        ('cd "$(mktemp -d)"; python train.py', []),
        ("python ~/train.py; . ${HOME}/run.sh", ["train.py", "run.sh"]),
        ("generate > run.sh; sh run.sh", []),
        ("generate --out model.py; python model.py", []),
        ("cp sub/train.py train.py; python train.py", []),
        ("cp train.py sub/; python train.py", ["train.py"]),
        ("echo 'unbalanced \" ; ) \0 \\", []),
    ],
)
def test_a_line_of_shell_is_followed_through_its_folders_and_outputs(folder, line, names):
    assert list(versions(folder, ["bash", "-c", line])) == names


def test_a_batch_script_counts_for_what_it_runs(folder):
    script = b"#!/usr/bin/env bash\n#SBATCH -n 1\n# It's a test.\nsrun python train.py\n"
    assert list(versions(folder, ["./run.sh"], script)) == ["train.py"]
    assert versions(folder, ["./run.sh"], b"#!/usr/bin/python\n'python train.py'\n") == {}


def test_a_version_is_the_start_of_the_sha256_wherever_the_folder_is(folder):
    digest = hashlib.sha256((folder / "train.py").read_bytes()).hexdigest()[:12]
    assert versions(folder, ["python", folder / "train.py"]) == {"train.py": digest}


def test_no_large_file_and_no_pipe_is_read(folder):
    (folder / "large.py").write_bytes(bytes(MAX_DIGESTED_BYTES + 1))
    os.mkfifo(folder / "pipe.py")
    assert versions(folder, ["sh", "-c", "python large.py; python pipe.py"]) == {}
