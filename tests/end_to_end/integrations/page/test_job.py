"""One job: its table of tasks, its plot, and what can be done to it."""

import re

import pytest
from playwright.sync_api import expect

from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import Headway, until

# Task 62 fails, the highest rate diverges, and the best of the rest is task 60, on the second page.
TRAIN = """
[ {index} = 62 ] && echo out of luck >&2 && exit 3
loss=$((100 - {index})); [ {lr} = 1e-1 ] && loss=NaN
echo '{"loss": '$loss', "val": {"acc": 0.123456789}}' > $HEADWAY_RESULT; : {model} {seed}
"""
GRID = ["lr=1e-4,1e-3,1e-2,1e-1", "model=resnet,vit", f"seed={','.join('0123456789')}"]


@pytest.fixture(scope="module")
def sweep(_local, tmp_path_factory):
    headway = Headway(_local.home, tmp_path_factory.mktemp("sweep"))
    job = headway.shell(TRAIN, *(word for axis in GRID for word in ("--grid", axis)))
    headway("wait", job, code=1)
    return job


def first_row(page):
    return page.locator("#tasks tbody tr").first


def expect_first_task(page, name):
    expect(first_row(page).get_by_role("link")).to_have_text(name)


def test_the_table_sorts_and_pages_through_the_whole_job_by_its_address(headway, visit, sweep):
    page = visit(address(headway), f"#/jobs/{sweep}")
    heads = ["Task", "State", "lr", "model", "seed", "loss", "val.acc", "Outcome", "Elapsed"]
    expect(page.locator("#tasks th")).to_contain_text(heads)
    cells = [f"{sweep}.62", "failed", "1e-1", "resnet", "1", "Exit code 3."]
    expect(first_row(page).locator("td")).to_contain_text(cells)
    expect(page.locator("#log")).to_contain_text("out of luck")

    page.get_by_role("button", name="loss").click()
    expect_first_task(page, f"{sweep}.60")
    expect(first_row(page).get_by_text("0.123457")).to_have_attribute("title", "0.123456789")
    page.keyboard.press("Enter")
    expect(page.locator("th[aria-sort=descending]")).to_contain_text("loss")
    expect_first_task(page, f"{sweep}.1")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#task-pages")).to_contain_text("51 to 80 of 80")
    expect(page.locator("#tasks tbody tr").last).to_contain_text("failed")

    page.reload()
    expect_first_task(page, f"{sweep}.51")
    page.go_back()
    expect_first_task(page, f"{sweep}.1")
    page.get_by_role("button", name="model").click()
    expect(page.locator("th[aria-sort]")).to_contain_text("model")
    page.get_by_role("button", name="loss").click(modifiers=["Shift"])
    expect_first_task(page, f"{sweep}.50")


def test_a_failed_row_is_found_by_its_values(headway, visit, sweep):
    page = visit(address(headway), f"#/jobs/{sweep}?sort=task.index&page=2")
    field = page.get_by_label("Filter tasks")

    field.fill("rate=0.1")
    expect(page.locator("#task-note")).to_contain_text("There is no column “rate”")
    field.fill("lr=0.1 res")
    expect(page.locator("#task-note")).to_have_text("10 of 80 tasks.")
    expect(page.locator("#plot-note")).to_contain_text("9 tasks drawn. Left out: 1 with no loss.")
    page.get_by_label("Which tasks").select_option("failed")
    expect(page.locator("#tasks tbody tr")).to_have_count(1)

    page.reload()
    expect(field).to_have_value("lr=0.1 res")
    page.get_by_role("link", name=f"Task {sweep}.62").click()
    expect(page.locator("#task")).to_be_focused()
    expect(page.locator("#task-terms")).to_contain_text("lr = 1e-1model = resnetseed = 1")
    expect(page.locator("#log")).to_contain_text("out of luck")
    page.get_by_role("button", name="Close this task").click()
    expect(page.get_by_role("link", name=f"Task {sweep}.62")).to_be_focused()
    expect(page.locator("#task")).to_be_hidden()


def test_back_undoes_all_that_was_typed_in_one_go_and_nothing_before_it(headway, visit, sweep):
    page = visit(address(headway), f"#/jobs/{sweep}?sort=task.index&page=2")
    field, note = page.get_by_label("Filter tasks"), page.locator("#task-note")
    expect_first_task(page, f"{sweep}.51")

    field.press("Enter")
    for text, count in (("resnet", 40), ("resnet lr=0.1", 10)):
        field.fill(text)
        expect(note).to_have_text(f"{count} of 80 tasks.")
    page.go_back()

    expect(field).to_be_empty()
    expect_first_task(page, f"{sweep}.51")


def test_a_long_sort_shows_its_progress_and_dims_the_old_rows(headway, visit, sweep):
    page = visit(address(headway), f"#/jobs/{sweep}?y=none")
    expect_first_task(page, f"{sweep}.62")
    unfinished = {"problem": None, "progress": 0.4, "as_of": None, "table": None}
    page.route("**/table?*", lambda route: route.fulfill(json=unfinished))

    page.get_by_role("button", name="loss").click()
    expect(page.locator("#task-note")).to_have_text("Going through 80 tasks: 40%")
    expect(page.locator("#tasks")).to_have_class("outdated")
    page.unroute_all(behavior="ignoreErrors")
    expect_first_task(page, f"{sweep}.60")
    expect(page.locator("#tasks")).to_have_class("")


def test_the_plot_shows_a_result_against_a_setting_and_leads_to_tasks(headway, visit, sweep):
    page = visit(address(headway), f"#/jobs/{sweep}", viewport={"width": 340, "height": 700})
    expect(page.locator("#plot svg")).to_contain_text("1e-41e-31e-21e-1lr (log scale)")
    expect(page.locator("#plot-note")).to_contain_text("19 tasks whose loss is NaN or infinite")
    expect(page.locator("#plot .median")).to_have_count(1)

    page.get_by_label("Colour by").select_option("values.model")
    expect(page.locator("#plot-legend")).to_have_text("model resnetmodel vit")
    page.locator("#plot [data-task='60']").click(force=True)
    expect(page.locator("#task-head")).to_contain_text(f"Task {sweep}.60")
    expect(page.locator("#task")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340

    against = page.get_by_label("Setting to plot against")
    against.select_option("values.model")
    expect(page.locator("#plot svg")).to_contain_text("resnetvitmodel")
    page.mouse.move(0, 0)
    page.locator("#plot-area").press("Home")
    expect(page.locator("#plot-point")).to_contain_text(f"Task {sweep}.50: model resnet, loss 50")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("#task-head")).to_contain_text(f"Task {sweep}.49")

    page.go_back()
    page.go_back()
    expect(against).to_have_value("values.lr")
    expect(page.locator("#plot svg")).to_contain_text("lr (log scale)")
    with page.expect_response(re.compile("/plot")) as refreshed:
        pass
    assert refreshed.value.json()["plot"] is None


def test_nothing_is_retried_or_cancelled_by_a_second_enter_or_click(headway, visit):
    script = "case {index} in 7) exit 3;; [1-8]) ;; *) sleep 600;; esac"
    job = headway.shell(script, "--array", "1-1000000", "--grace", "1s")
    until(lambda: headway.json("show", job)["counts"]["succeeded"] == 7)
    page = visit(address(headway), f"#/jobs/{job}")
    changes = []
    page.on("request", lambda request: request.method == "POST" and changes.append(request.url))
    question = page.get_by_role("dialog")
    expect_first_task(page, f"{job}.7")
    running = page.locator("#tasks tbody tr").nth(1)
    expect(running).to_contain_text(re.compile(r"running.*\d%[\d.]+[KM]bench1"))
    page.get_by_role("button", name="Last").click()
    expect(page.locator("#tasks tbody tr").last).to_contain_text(f"{job}.1000000")

    for label, effect in (("Retry failed tasks", "1 failed task"), ("Cancel job", "unfinished")):
        page.get_by_role("button", name=label).press("Enter")
        expect(question).to_contain_text(effect)
        page.keyboard.press("Enter")
        expect(question).to_be_hidden()
    page.get_by_role("button", name="Cancel job").click()
    question.get_by_role("button", name="Cancel the job").dispatch_event("click", {"detail": 2})
    page.keyboard.press("Escape")
    page.get_by_role("link", name=f"Task {job}.1000000").click()
    page.get_by_role("button", name="Cancel task").click()
    assert changes == []

    question.get_by_role("button", name="Cancel the task").click()
    expect(page.locator("#task-head")).to_contain_text("cancelled")
    assert headway.json("show", job)["counts"]["cancelled"] == 1
    page.get_by_role("button", name="Retry failed tasks").click()
    question.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("button", name="Retry failed tasks")).to_be_hidden()
    page.get_by_role("button", name="Cancel job").click()
    question.get_by_role("button", name="Cancel the job").click()
    expect(page.get_by_role("button", name="Cancel job")).to_be_hidden()
    assert headway.state(job) == "cancelled"
    assert len(changes) == 3


def test_a_changed_script_is_told_and_a_task_ends_in_the_same_words_as_its_row(headway, visit):
    script = headway.folder / "train.sh"
    script.write_text("echo 'kill -KILL $$' > new.sh; mv new.sh train.sh\n")
    job = headway.submit("--array", "1-2", "--cpus", 2, "--", "sh", "train.sh", "it's")
    headway("wait", job, code=1)
    page = visit(address(headway), f"#/jobs/{job}?task=2")

    expect(page.locator("#job-warnings")).to_contain_text("The tasks ran 2 versions of train.sh")
    for place in (first_row(page), page.locator("#task-terms")):
        expect(place).to_contain_text("Killed by signal 9 (SIGKILL).")
    expect(page.locator("#task-terms")).to_contain_text("""sh train.sh 'it'"'"'s'""")
    expect(page.locator("#job-withheld")).to_be_hidden()


def test_values_and_results_stay_text_and_an_ignored_result_is_told(headway, visit):
    result = f'{{"{MARKUP}": 1}}'
    script = f": {{note}}; [ {{index}} = 2 ] || echo '{result}' > $HEADWAY_RESULT"
    script += "; echo >> $HEADWAY_RESULT"
    job = headway.shell(script, "--wait", "--name", MARKUP, "--grid", f"note={MARKUP},b")
    page = visit(address(headway), f"#/jobs/{job}?task=1")

    expect(page.locator("#task-terms")).to_contain_text(f"note = {MARKUP}")
    expect(page.locator("#plot svg")).to_contain_text("<img src=x")
    expect(page.locator("#job-warnings")).to_contain_text(f"Task {job}.2 left no usable result")
    page.locator("#tasks th.of-result button").click()
    expect(page.locator("th[aria-sort]")).to_contain_text("<img src=x")
    assert page.locator("#job img, #job b").count() == 0

    page.evaluate(f"location.hash = '#/jobs/{job}?task=9&page=x&y=gone&xScale=odd'")
    expect(page.locator("#task-head")).to_contain_text("This job has no such task.")
    expect(page.locator("#plot-note")).to_contain_text("There is no column “gone”")
