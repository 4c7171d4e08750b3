"""Help, completion, the demo, and installing."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import click
import pytest

from headway.cli import headway as root
from tests.end_to_end import public
from tests.end_to_end.driver import COMMAND

PROJECT = Path(__file__).parents[2]


def commands(group):
    for command in group.commands.values():
        yield command
        if isinstance(command, click.Group):
            yield from commands(command)


def test_every_command_has_an_example_and_every_option_is_in_the_reference():
    reference = (PROJECT / "docs" / "reference.md").read_text()
    code = " ".join(re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", reference)))
    named = set(re.findall(r"[\w-]+", code))

    for command in commands(root):
        assert "Example" in command.help, command.name
        options = [
            option.opts[0]
            for option in command.params
            if isinstance(option, click.Option) and not option.hidden
        ]
        assert [word for word in (command.name, *options) if word not in named] == []


def test_every_command_in_the_docs_and_the_help_is_one_that_exists():
    pages = [path.read_text() for path in (PROJECT / "README.md", *PROJECT.glob("docs/*.md"))]
    blocks = [block for page in pages for block in re.findall(r"```sh\n(.*?)```", page, re.S)]
    blocks += [command.help.partition("Example")[2] for command in commands(root)]
    text = "\n".join(blocks).replace("\\\n", " ")
    lines = re.findall(r"(?m)(?:^ *|[|&] |=\$\(|=\S+ )headway (.*?)\)?$", text)
    assert len(lines) > 150

    for line in lines:
        words = shlex.split(line, comments=True)
        words, command = [*takewhile(lambda x: x not in ("&&", "|", ">"), words)], root
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        context = click.Context(command, **command.context_settings)
        assert command.make_parser(context).parse_args(words)[1] == [], line


def test_every_link_in_the_docs_leads_somewhere():
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path if path else page).read_text(errors="replace")
            titles = re.findall(r"(?m)^#+ (.*)", target.lower())
            anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
            assert anchor in ("", *anchors), (page.name, path)


def test_bash_completes_options_and_job_numbers(headway):
    job = headway.submit("true")

    def complete(*words):
        script = f"""eval "$({COMMAND} completion bash)"
            COMP_WORDS=(headway {" ".join(words)}); COMP_CWORD={len(words)}
            _headway_completion {COMMAND}; echo "${{COMPREPLY[@]}}" """
        return subprocess.check_output(["bash", "-c", script], env=headway.env, text=True).split()

    assert complete("submit", "--each") == ["--each-line", "--each-row", "--each-command"]
    assert {"last", str(job)} <= set(complete("logs", "''"))


def test_the_command_line_imports_nothing_heavy():
    program = "import sys, headway.cli as c; [*c.headway.commands.values()]; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())

    assert "click" in modules
    assert modules.isdisjoint({"asyncio", "litestar", "psutil", "rich", "sqlite3", "headway.core"})


def test_the_demo_runs(tmp_path):
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    env = os.environ | {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}

    output = subprocess.check_output(["sh", "examples/demo.sh"], cwd=tmp_path, env=env, text=True)

    header, *rows = (line.split() for line in output[output.index("INDEX") :].splitlines())
    tasks = [dict(zip(header, row, strict=False)) for row in rows]
    assert [task["lr"] for task in tasks] == ["1e-2"] * 3 + ["1e-3"] * 3 + ["1e-4"] * 3
    assert {task["STATE"] for task in tasks} == {"succeeded"}
    assert len(list((tmp_path / ".demo/project/models").iterdir())) == 9


def files_of_the_page(package):
    paths = (package / "web").rglob("*")
    return {x.relative_to(package) for x in paths if x.suffix in (".html", ".css", ".js")}


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_outside_the_checkout_runs_a_job(fresh, tmp_path, source):
    python = tmp_path / "venv" / "bin" / "python"
    if source == "wheel":
        build = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path]
        subprocess.run([*build, PROJECT], check=True)
        (target,) = tmp_path.glob("headway-*.whl")
    elif (PROJECT / ".git").exists():
        target = f"git+{PROJECT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    public.add_packages(python, target)

    command = [python.with_name("headway"), "run", "echo", "installed"]
    assert subprocess.check_output(command, env=fresh.env, cwd=fresh.folder) == b"installed\n"
    (package,) = (tmp_path / "venv").glob("lib/*/site-packages/headway")
    assert (package / "py.typed").exists()
    assert files_of_the_page(package) == files_of_the_page(PROJECT / "src/headway")
    env = fresh.env | {"XDG_DATA_HOME": str(tmp_path / "data")}
    front = subprocess.check_output([command[0], "slurm", "path"], env=env, text=True).strip()
    wrapped = [f"{front}/sbatch", "--wait", "--wrap", "squeue"]
    subprocess.run(wrapped, env=env, cwd=fresh.folder, check=True)
