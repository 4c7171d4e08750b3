"""The screen that a log is drawn on."""

import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from tests.end_to_end.browser import address
from tests.end_to_end.driver import PYTHON

RUNS_ON_SCREEN = """async ({ bytes, step }) => {
  const { Parser } = await import("/static/page/terminal/parser.js");
  const { Screen } = await import("/static/page/terminal/screen.js");
  const { cssOf } = await import("/static/page/terminal/style.js");
  const screen = new Screen();
  const parser = new Parser(screen);
  const data = Uint8Array.from(atob(bytes), character => character.charCodeAt(0));
  for (let start = 0; start < data.length; start += step) {
    parser.write(data.subarray(start, start + step));
  }
  return screen.lines.map(line => line.runs.map(run => [run.text, cssOf(run.style)]));
}"""

RICH_PROGRESS = """
from rich.console import Console
from rich.progress import BarColumn, Progress

console = Console(force_terminal=True, width=40, color_system="truecolor")
columns = ("{task.description}", BarColumn(4), "{task.completed}")
with Progress(*columns, console=console, auto_refresh=False) as progress:
    epochs, batches = progress.add_task("epochs", total=2), progress.add_task("訓練", total=3)
    for epoch in range(2):
        for batch in range(3):
            progress.update(batches, completed=batch + 1, refresh=True)
        console.print(f"[link=https://example.org]epoch[/link] {epoch} 🎉")
        progress.advance(epochs)
"""

# Each output, with the lines that tmux 3.3 shows for it.
SEQUENCES = {
    "long frame\rshort": ["shortframe"],
    "long frame\r\x1b[Kshort\r\n": ["short"],
    "a\nb\nc\x1b[2A1\x1b[B2\x1b[E3": ["a1", "b 2", "3"],
    "a\nb\nc\x1b[F\x1b[Jd": ["a", "d"],
    "\x1b[9Atop\x1b[9Dt\x1b[5Gx": ["top x"],
    "abcdef\x1b[3D\x1b[1K": ["    ef"],
    "abcdef\r\x1b[2P\x1b[C\x1b[2X": ["c  f"],
    "a\nb\x1b[A\r\x1b[Lc": ["c", "a", "b"],
    "a\nb\nc\x1b[A\x1b[M": ["a", "c"],
    "a\x1b7\nb\x1b8c\x1b[2;3Hd": ["ac", "b d"],
    "50%\b\b\b75%\tx": ["75%     x"],
    "kept\n\x1b[H\x1b[2Jnew": ["kept", "new"],
    "訓練e\u0301x\r\x1b[5Cy": ["訓練e\u0301y"],
    "\x1b]0;title\x07\x1b[?25l\x1b(B\x07\x00text": ["text"],
}


@pytest.fixture
def draw(headway, visit):
    """It gives each line's runs, and checks that output which comes byte by byte gives the same."""
    page = visit(address(headway), "#/machines")

    def draw(output):
        encoded = b64encode(output).decode()
        whole = page.evaluate(RUNS_ON_SCREEN, {"bytes": encoded, "step": len(output)})
        assert page.evaluate(RUNS_ON_SCREEN, {"bytes": encoded, "step": 1}) == whole
        return whole

    return draw


def texts(lines):
    return ["".join(text for text, _ in runs) for runs in lines]


def test_the_cursor_moves_and_erases_as_on_a_terminal(draw):
    assert {output: texts(draw(output.encode())) for output in SEQUENCES} == SEQUENCES


def test_the_bars_of_rich_and_lightning_leave_only_their_last_frames(draw):
    rich = subprocess.run([PYTHON, "-c", RICH_PROGRESS], capture_output=True, check=True).stdout
    # Three epochs of Lightning 2.6 with validation, each of which prints a line.
    lightning = Path(__file__).with_name("lightning_output.txt").read_bytes()

    assert texts(draw(rich)) == ["epoch 0 🎉", "epoch 1 🎉", "epochs ━━━━ 2", "訓練   ━━━━ 3"]
    assert texts(draw(lightning)) == [
        "epoch 0 ended",
        "epoch 1 ended",
        "epoch 2 ended",
        "Epoch 2: 100%|██████████| 5/5 [00:00<00:00, 701.95it/s, loss=0.00969, val=0.0158]",
    ]


def test_colours_come_by_name_by_number_and_as_red_green_and_blue(draw):
    output = b"\x1b[1;31ma\x1b[22;38;5;208mb\x1b[0;48;2;1;2;3;4mc\x1b[;38:2::4:5:6md\x1b[39me"

    assert draw(output) == [
        [
            ["a", {"color": "var(--ansi-1)", "fontWeight": "bold"}],
            ["b", {"color": "rgb(255 135 0)"}],
            ["c", {"background": "rgb(1 2 3)", "textDecoration": "underline"}],
            ["d", {"color": "rgb(4 5 6)"}],
            ["e", {}],
        ]
    ]


def test_what_a_sequence_can_cost_or_hide_is_bounded(draw):
    far = texts(draw(b"\x1b[999999999999B\x1b[999999999999Cx"))
    (striped,) = draw(b"\x1b[31mx\x1b[32my" * 900)
    (piled,) = texts(draw(("e" + "\u0301" * 5000).encode()))

    assert (len(far), len(far[-1])) == (100, 2000)
    assert (len(striped), texts([striped])) == (201, ["xy" * 900])
    assert len(piled) == 16
    assert texts(draw(b"\x1b]0;no end\nnext\xff")) == ["0;no end", "next\ufffd"]
