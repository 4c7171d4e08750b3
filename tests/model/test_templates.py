import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.model.errors import BadInputError
from headway.model.shell import ShellTemplate
from headway.model.templates import Template

NASTY = b'it\'s "a" $(touch pwned) `touch pwned`; * \\ \xff\n{line}'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"{index}-{File}", b"7-data/x.tar.gz"),
        (b"{file:stem} {file:name} {file:dir}", b"x.tar x.tar.gz data"),
        (b"{learning rate} {learning rate:dir}", b"{index} ."),
        (b"{print $1} ${file} {} {other} {file: .x}", b"{print $1} ${file} {} {other} {file: .x}"),
        (b'{"seed": {index}}', b'{"seed": 7}'),
    ],
)
def test_only_placeholders_are_filled(text, expected):
    template = Template(text, ["file", "Learning Rate"])

    assert template.expand(7, [b"data/x.tar.gz", b"{index}"]) == expected


def test_nothing_is_filled_outside_a_sweep():
    assert Template(b"{index:03d}", None).expand(1, []) == b"{index:03d}"


def test_other_modifiers_are_reserved():
    with pytest.raises(BadInputError, match=r"\{index:03d\} has an unknown modifier"):
        Template(b"{index:03d}", [])


def run_shell(script, value, folder):
    line = ShellTemplate(script, ["line"]).expand(1, [value])
    return subprocess.run(["/bin/sh", "-c", line], capture_output=True, cwd=folder).stdout


SCRIPTS = [
    b"printf '<%s>' {line}",
    b'printf %s "<{line}>"',
    b"printf %s '<{line}>'",
    b"printf %s \"$(printf '<%s>' {line})\"",
    b'printf %s "$(printf %s "<{line}>")"',
    b"printf %s \"`printf '<%s>' {line}`\"",
    b"# it's a comment\n(printf '<%s>' {line})",
    b": \\' \"'\" '\"'; printf '<%s>' {line}",
    b'x=$(cat <<END\n<{line}>\nEND\n); printf %s "$x"',
]


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("value", [NASTY, b"", b"two  words", b"plain.txt"])
def test_a_value_stays_text_wherever_it_stands_in_a_script(script, value, tmp_path):
    assert run_shell(script, value, tmp_path) == b"<" + value + b">"
    assert list(tmp_path.iterdir()) == []


@settings(max_examples=50)
@given(st.sampled_from(SCRIPTS), st.text("a'\"\\$`(){}; \n*#~=").map(str.encode))
def test_any_value_reaches_a_script_intact(script, value):
    assert run_shell(script, value, "/") == b"<" + value + b">"


def test_a_placeholder_that_the_shell_could_not_expand_is_refused():
    with pytest.raises(BadInputError, match="here-document"):
        ShellTemplate(b"cat <<'END'\n{line}\nEND", ["line"])


@pytest.mark.parametrize(
    ("script", "value", "output"),
    [
        (b"echo {line}>f; cat f", b"2", b"2"),
        (b'run=a; echo "$run{line}" $run{line}', b"1", b"a1 a1"),
        (b"echo ~{line}", b"root", b"~root"),
        (b"{line}=1 2>/dev/null || echo not assigned", b"x", b"not assigned"),
        (b"{line} 2>/dev/null || echo a command", b"fi", b"a command"),
        (b'printf %s "C:\\{line}"', b"a b", b"C:\\a b"),
        (b"echo $(( ({line}+1)<<1 )) $(({line}<5)) '{line}'", b"3", b"8 1 3"),
        (b"echo $(({line}))", b"a[$(echo 1)]", b""),
    ],
)
def test_a_value_never_joins_its_neighbours_in_syntax(script, value, output, tmp_path):
    assert run_shell(script, value, tmp_path).strip() == output
