"""Sweeps, and the jobs that come after them."""

import pytest

from tests.client.workbooks import write_xlsx
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED


def test_the_five_saved_forms_of_a_table_give_the_same_tasks(headway, shared_data):
    files = sorted((shared_data / "sweeps").iterdir())
    command = ["--shell", "printf '%s|' {index} {name} {lr} {note}"]

    outputs = {
        headway(
            "run", "--each-row", x, *["--encoding=cp1252"] * ("1252" in x.name), *command
        ).stdout
        for x in files
    }

    assert len(files) == 5
    (output,) = outputs
    assert output.startswith("1|alpha|0.1|plain|2|Zoë Müller|")
    assert output.endswith('3|007|1e-3|it\'s "quoted", $HOME; `id`|')


@pytest.mark.contract
def test_lines_come_from_standard_input_and_logs_are_in_index_order(headway):
    script = "sleep 0.$((4 - {index})); echo {line:stem}"

    result = headway("run", "--each-line", "-", "--shell", script, input="a b.txt\n\nd/c.gz\n$x\n")

    assert result.stdout == headway("logs", "last").stdout == "a b\nc\n$x\n"


@pytest.mark.contract
def test_short_and_long_output_interleave_in_order_over_many_pieces(headway):
    script = "echo {index}; [ $(({index} % 1000)) != 0 ] || head -c 1500000 /dev/zero"

    result = headway("run", "--array", "1-2500", "--shell", script)

    expected = (f"{i}\n" + "\0" * 1_500_000 * (i % 1000 == 0) for i in range(1, 2501))
    assert result.stdout == "".join(expected)


def test_a_ragged_row_submits_nothing(headway):
    (headway.folder / "runs.csv").write_text("a,b\n1,2\n3\n")
    before = headway.json("jobs")

    result = headway("submit", "--each-row", "runs.csv", "echo", "{b}", code=2)

    assert "runs.csv, line 3" in result.stderr
    assert headway.json("jobs") == before


def test_a_dry_run_shows_the_commands_and_stores_nothing(headway):
    busy = headway.shell(UNTIL_RELEASED, "--cpus", 2, "--time", "1h")

    result = headway(
        "submit", "--dry-run", "--array", "0-2:2", "--literal", "x", "echo", "{index}", "{x}"
    )

    assert result.stdout == "echo 0 '{x}'\necho 2 '{x}'\n"
    assert f"held by job {busy}. Expected start:" in result.stderr
    assert headway.submit("true") == busy + 1


@pytest.mark.contract
def test_retry_with_more_memory_completes_a_pipeline(headway):
    hungry = "import time; x = b'x' * (150 << 20); time.sleep(0.5)"
    script = f'case {{index}} in 7|250|499) {PYTHON} -c "{hungry}";; esac'
    first = headway.shell(script, "--array", "1-500", "--memory", "80M")
    second = headway.shell("echo {index} >> done", "--array", "1-500", "--after-each", first)
    summary = headway.shell("wc -l < done", "--after", second)
    headway("wait", first, second, summary, code=1)
    failed = headway.json("tasks", first, "--state", "failed")
    assert [(task["index"], task["failure"]) for task in failed] == [
        (index, "memory") for index in (7, 250, 499)
    ]
    assert (len(headway.lines("done")), headway.state(summary)) == (497, "skipped")

    headway("retry", first, "--memory", "1G")
    headway("wait", summary)

    assert headway("logs", summary).stdout.strip() == "500"
    history = headway.json("show", f"{first}.7")["history"]
    assert [attempt["memory"] for attempt in history] == [80 << 20, 1 << 30]


def test_placeholders_fill_variables_and_the_jobs_number_names_its_files(headway):
    (headway.folder / "runs.csv").write_text("name,lr\na b,0.1\n")
    sweep = ("--each-row", "runs.csv", "--env", "RUN={name}/{lr}", "--stdout", "o-{job}-{index}")

    first = headway.submit(*sweep, "--wait", "printenv", "RUN")
    second = headway.submit("--stdout", "o-{job}", "--wait", "echo", "plain")

    assert (headway.lines(f"o-{first}-1"), headway.lines(f"o-{second}")) == (["a b/0.1"], ["plain"])
    assert headway("logs", second).stdout == "plain\n"
    assert "{name}, {lr} and" in headway("submit", *sweep, "echo", "{nmae}", code=2).stderr


def test_tasks_may_share_an_output_only_if_it_is_a_folder(headway):
    (headway.folder / "rows.csv").write_text("sample,lane\na,1\nb,1\na,2\n")
    (headway.folder / "old").mkdir()
    sweep = ("submit", "--each-row", "rows.csv")

    refusal = headway(*sweep, "--output", "{sample}.bam", "touch", "{sample}.bam", code=2).stderr
    shared = ("--output", "old", "--output", "new/", "--wait")
    headway(*sweep, *shared, "touch", "old/{index}", "new/{index}")

    assert "Tasks 1 and 3 would overwrite the same --output file, a.bam" in refusal


def test_a_filtered_sheet_waits_for_its_own_samples(headway):
    (headway.folder / "all.csv").write_text("sample\nbad\nslow\ngood\n")
    (headway.folder / "some.csv").write_text("sample\ngood\nslow\n")
    (headway.folder / "rest.csv").write_text("sample\ngood\nbad\n")
    script = f"case {{sample}} in bad) test -e fixed;; slow) {UNTIL_RELEASED};; esac"
    first = headway.shell(script, "--each-row", "all.csv")
    step = ("echo {sample} >> done", "--after-each", first, "--each-row")
    waiting, second = headway.shell(*step, "some.csv"), headway.shell(*step, "rest.csv")

    headway("wait", second, code=1)
    assert [task["state"] for task in headway.tasks(second)] == ["succeeded", "skipped"]
    assert f"task 2 of job {first}" in headway.json("why", f"{waiting}.2")["reason"]
    (headway.folder / "fixed").touch()
    headway.release()
    headway("retry", first)

    headway("wait", first, second, waiting)
    assert sorted(headway.lines("done")) == ["bad", "good", "good", "slow"]


@pytest.mark.contract
def test_a_file_of_commands_is_a_sweep_and_the_usual_mistake_names_its_option(headway):
    commands = "#!/bin/sh\necho one > one.txt\n\necho {two} \\\n  $'2' &> two.txt\n"
    (headway.folder / "commands.txt").write_text(commands)

    result = headway("run", "--each-command", "commands.txt")

    assert (headway.lines("one.txt"), headway.lines("two.txt")) == (["one"], ["{two} 2"])
    assert "skipped 1 line" in result.stderr
    assert headway.json("show", "last")["name"] == "commands.txt"
    for words in (["{line}"], ["--shell", "{line}"], ["--shell", "{line} > out.{index}"]):
        mistake = headway("submit", "--each-line", "commands.txt", *words, code=2)
        assert "--each-command" in mistake.stderr


def test_a_workbook_is_a_sweep_and_after_takes_a_list(headway):
    write_xlsx(headway.folder / "runs.xlsx", notes=[["x"]], runs=[["seed"], [3], [4.5]])
    sweep = ("--each-row", "runs.xlsx", "--sheet", "Runs")
    jobs = [headway.shell("echo {seed} >> seeds", *sweep) for _ in range(2)]

    result = headway("run", "--after", ",".join(map(str, jobs)), "sort", "seeds")

    assert result.stdout.split() == ["3", "3", "4.5", "4.5"]
    assert headway.json("show", "last")["after"] == jobs


def test_a_script_is_run_by_bash(headway):
    headway("run", "--shell", "(sleep 1.5; echo late) &> log")

    assert headway.lines("log") == ["late"]


def test_prune_deletes_old_jobs_with_their_logs(fresh):
    fresh("run", "seq", "10000")
    running = fresh.shell(UNTIL_RELEASED)

    assert fresh.json("prune", "--older-than", "1h") == {"jobs": 0}
    assert fresh.json("prune", "--older-than", "0s") == {"jobs": 1}

    assert [job["id"] for job in fresh.json("jobs")] == [running]
    assert list((fresh.home / "logs").iterdir()) == []
