"""The sentences that the web page is given."""

import ast
import re
from pathlib import Path

import pytest

from headway import text
from headway.core.reasons import refusals, waits
from headway.model.wording import wording

OPTION_OR_COMMAND = re.compile(r"--[a-z]|`")
NEVER_ON_THE_PAGE = {"describe_amendment", "NameTaken", "PredecessorMayRun"}
"""What only the command line is refused with, and what only a worker prints."""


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
