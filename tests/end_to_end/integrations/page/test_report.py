"""The report of a simulation."""

import re
from pathlib import Path

from playwright.sync_api import expect


def test_the_report_of_a_simulation_draws_with_the_same_code(fresh, visit):
    fresh("simulate", Path(__file__).parents[4] / "examples/lab.swf", "--report", "out.html")
    page = visit((fresh.folder / "out.html").as_uri())

    page.locator("canvas").hover(position={"x": 300, "y": 30})

    expect(page.locator("#pointed")).to_contain_text(re.compile(r"Job \d+ of"))


def test_the_report_explains_each_measure_and_has_a_legend_for_each_chart(fresh, visit):
    # Twelve users, each with one job that is longer than the one before.
    jobs = [f"{n} 0 -1 {n}00 1 -1 -1 1 {n}00 -1 1 {n} 1 1 1 1 -1 -1" for n in range(1, 13)]
    (fresh.folder / "t.swf").write_text("\n".join(["; MaxProcs: 4", *jobs]))
    fresh("simulate", "t.swf", "--policy", "fcfs", "--policy", "fair", "--report", "out.html")
    page = visit((fresh.folder / "out.html").as_uri(), viewport={"width": 340, "height": 700})

    heaviest = [f"User {n}" for n in range(12, 4, -1)]
    expect(page.get_by_label("Users").locator("li")).to_have_text([*heaviest, "Other users (4)"])
    colours = page.locator("#users .key").evaluate_all("keys => keys.map(x => x.style.color)")
    assert len(set(colours)) == 9
    expect(page.get_by_label("Policies").locator("li")).to_have_text(["fcfs", "fair"] * 2)
    _, *measures = page.locator("tr").first.locator("th").all_inner_texts()
    explained = ", ".join(page.locator("dt").all_inner_texts()).lower().split(", ")
    assert [measure.lower() for measure in measures] == explained
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
