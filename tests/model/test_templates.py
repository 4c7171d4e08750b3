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


def run_shell(script, value, folder, shell="bash"):
    line = ShellTemplate(script, ["line"]).expand(1, [value])
    return subprocess.run([shell, "-c", line], capture_output=True, cwd=folder).stdout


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
    b'x=$(cat <<END\n"$(printf "<%s>" {line})"\nEND\n); x=${x#?}; printf %s "${x%?}"',
    b'printf "<%s>" "${none:-{line}}"',
    b"printf '<%s>' ${none:-{line}}",
    b"# {line} isn't quoted\nprintf '<%s>' {line}",
    b"cat <<END-X >/dev/null\nEND-X\nprintf '<%s>' {line}",
    b"printf %s \"$(case x in x) printf '<%s>' {line};; esac)\"",
    b"printf '<%s>' {line} 2>&1",
    b'x=a{line}; printf "<%s>" "${x#"${x%{line}}"}"',
]
BASH_SCRIPTS = [
    b"printf %s $'<{line}>'",
    b": $'it\\'s'; printf '<%s>' {line}",
    b"cat <<<word >/dev/null\nprintf '<%s>' {line}",
    b"read -r -d '' x < <(printf '<%s>' {line}); printf %s \"$x\"",
    b"a=({line} b); printf '<%s>' \"${a[0]}\"",
    b"x={line}; [[ $x == {line} && $x =~ ^({line})$ ]] && printf '<%s>' \"$x\"",
    b'x=_; printf "<%s>" "${x/_/{line}}"',
    b"f() { printf '<%s>' \"$2\"; }; f {a,{line}} ''",
    b"((1<<2)); printf '<%s>' {line}",
    b"((cd .; printf '<%s>' {line}) | cat)",
]
CASES = [
    *((shell, script) for shell in ("sh", "bash") for script in SCRIPTS),
    *(("bash", script) for script in BASH_SCRIPTS),
]


@pytest.mark.parametrize(("shell", "script"), CASES)
def test_a_value_stays_text_wherever_it_stands_in_a_script(shell, script, tmp_path):
    for value in (NASTY, b"", b"two  words", b"plain.txt", b"1,2", b"a+&", b"-n"):
        assert run_shell(script, value, tmp_path, shell) == b"<" + value + b">"
    assert list(tmp_path.iterdir()) == []


@settings(max_examples=100)
@given(st.sampled_from(CASES), st.text("a'\"\\$`(){}; \n*#~=&,").map(str.encode))
def test_any_value_reaches_a_script_intact(case, value):
    shell, script = case

    assert run_shell(script, value, "/", shell) == b"<" + value + b">"


@pytest.mark.parametrize(
    "script",
    [
        b"(( {line} > 1 )) && echo 2",
        b"for ((i = 1; i < {line}; i++)); do echo 2; done",
        b"echo $[ {line} ]",
        b'[[ "{line}" -gt 1 ]] && echo 2',
        b"[[ 3 -gt {line} ]] && echo 2",
        b"let n={line}; echo $n",
        b"let 'n = {line}'; echo $n",
        b"declare -i n={line}; echo $n",
        b"a=(0 1 2); echo ${a[{line}]}",
        b's=012; echo "${s:{line}}"',
        b"cat <<END\n$(({line}))\nEND",
    ],
)
def test_only_a_number_gets_into_arithmetic(script, tmp_path):
    assert run_shell(script, b"2", tmp_path) == b"2\n"
    for value in (b"1+1", b"SHLVL", b"a[$(touch pwned)]"):
        assert run_shell(script, value, tmp_path) == b""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "script",
    [
        b"n={line}; echo $((n + 1))",
        b"n={line}; [[ $n -eq 1 ]]",
        b"n={line}; echo ${!n}",
        b"a[{line}]=1",
        b"read {line} <<< x",
        b"printf -v {line} x",
        b"test -v {line}",
        b"RANDOM={line}",
        b'n={line}; read x "$n" <<< x',
        b"n={line}; [[ a &&\n$n -gt 3 ]]",
    ],
)
def test_bash_never_runs_a_subscript_in_a_value(script, tmp_path):
    line = ShellTemplate(script, ["line"]).expand(1, [b"a[$(touch pwned)]"])

    result = subprocess.run(["bash", "-c", line], capture_output=True, cwd=tmp_path)

    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])


@pytest.mark.parametrize(
    "script",
    [
        b"echo >& {line}.log",
        b'echo 1>&"my {line}"',
        b"x=(a [{line}]=1)",
        b"declare -a x={line}",
    ],
)
def test_where_bash_expands_twice_only_a_plain_value_is_taken(script, tmp_path):
    assert run_shell(script + b"; echo ran", b"1", tmp_path).endswith(b"ran\n")
    for value in (b"$(touch pwned)", b"($(touch pwned))"):
        assert run_shell(script + b"; echo ran", value, tmp_path) == b""
    assert not (tmp_path / "pwned").exists()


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
        (b"[[ -n {line} ]] && echo {line}", b"a[$(echo 1)]", b"a[$(echo 1)]"),
        (b"x=5 s=abcd; echo $((x-{line})) ${s:{line}}", b"-3", b"8 bcd"),
        (b"[[ axb =~ {line} ]] || echo text", b"a.b", b"text"),
        (b"declare -A m=([k]=v); echo ${m[{line}]}", b"k", b"v"),
        (b"echo {1..{line}} {{line}..4}", b"3", b"1 2 3 3 4"),
        (b"echo {{line}}", b"1..3", b"{1..3}"),
        (b"{line}+=1 2>/dev/null || echo not assigned", b"x", b"not assigned"),
    ],
)
def test_a_value_never_joins_its_neighbours_in_syntax(script, value, output, tmp_path):
    assert run_shell(script, value, tmp_path).strip() == output
