"""The sentences that the web page is given."""

import ast
import re
from pathlib import Path

import pytest

import headway
from headway import text
from headway.core.reasons import refusals, waits
from headway.model.wording import wording

OPTION_OR_COMMAND = re.compile(r"--[a-z]|`")
NEVER_ON_THE_PAGE = {"describe_amendment", "NameTaken", "PredecessorMayRun"}
"""What only the command line is refused with, and what only a worker prints."""

SOURCES_OF_STORED_TEXT = ["core", "files", "server/background", "sites", "worker"]
NEVER_STORED = {
    # Only the command line is told the option. The page reads "of this kind".
    "core/execution/quick_start_rules.py": {"barring_option"},
    # What a worker prints when it cannot start.
    "files/locations.py": {"*"},
    "worker/devices/choice.py": {"*"},
    "worker/lifecycle.py": {"*"},
    "worker/uplink.py": {"*"},
    # Refusals of a submission, of a site's file and of an address for notifications.
    "files/snapshots/operations.py": {"_subfolder"},
    "files/snapshots/record.py": {"check_locks"},
    "server/background/courier.py": {"*"},
    "sites/dask/site_keys.py": {"*"},
    "sites/htcondor_options.py": {"*"},
    "sites/overhead.py": {"*"},
    "sites/slurm_options.py": {"*"},
    # Lines of shell.
    "sites/script.py": {"script"},
    "sites/slurm.py": {"_SBATCH"},
    "sites/slurm_limits.py": {"*"},
    "sites/slurm_queue.py": {"*"},
}
"""By file, the functions and constants whose text may name an option or have backticks."""


def test_the_page_is_told_the_same_without_options_or_commands():
    why = waits.Explanation(waits.AtMaxParallel(2))
    with wording(for_page=True):
        assert text.explain(why) == "It may run only 2 tasks at a time."
        assert str(text.error_for(refusals.NoSuchJob(7))) == "There is no job 7."
    assert text.explain(why) == "It is at its --max-parallel of 2."


def texts_for_the_page(node):
    """The literal strings below a node, but for docstrings and those only for the command line."""
    match node:
        case ast.Expr(ast.Constant()) | ast.Call(func=ast.Name("command_hint")):
            return
        case ast.keyword("command_hint"):
            return
        case ast.FunctionDef(name) | ast.match_case(ast.MatchClass(ast.Attribute(attr=name))) if (
            name in NEVER_ON_THE_PAGE
        ):
            return
        case ast.Call(func=ast.Name("worded"), keywords=[page]):
            yield from texts_for_the_page(page)
        case ast.Constant(str(literal)):
            yield literal
        case _:
            for child in ast.iter_child_nodes(node):
                yield from texts_for_the_page(child)


@pytest.mark.parametrize(
    "module", ["base", "fit", "notices", "obstacles", "sites", "story", "waits"]
)
def test_no_reason_or_warning_names_an_option_or_a_command_on_the_page(module):
    source = Path(text.__file__).with_name(f"{module}.py").read_text()
    texts = list(texts_for_the_page(ast.parse(source)))
    assert texts
    assert [each for each in texts if OPTION_OR_COMMAND.search(each)] == []


def name_of(statement):
    match statement:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
            return name


@pytest.mark.parametrize("folder", SOURCES_OF_STORED_TEXT)
def test_no_stored_message_names_an_option_or_has_backticks(folder):
    """Why an attempt, an account or a pilot failed is worded once, for every reader."""
    package = Path(headway.__file__).parent
    sentences = []
    for path in (package / folder).rglob("*.py"):
        exempt = NEVER_STORED.get(path.relative_to(package).as_posix(), set())
        for statement in ast.parse(path.read_text()).body:
            if exempt.isdisjoint({"*", name_of(statement)}):
                sentences += (each for each in texts_for_the_page(statement) if " " in each)

    assert sentences
    assert [each for each in sentences if OPTION_OR_COMMAND.search(each)] == []
