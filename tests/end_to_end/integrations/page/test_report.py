"""The report of a simulation."""

import re
from pathlib import Path

from playwright.sync_api import expect


def test_the_report_of_a_simulation_draws_with_the_same_code(fresh, visit):
    fresh("simulate", Path(__file__).parents[4] / "examples/lab.swf", "--report", "out.html")
    page = visit((fresh.folder / "out.html").as_uri())

    page.locator("canvas").hover(position={"x": 300, "y": 30})

    expect(page.locator("#pointed")).to_contain_text(re.compile(r"Job \d+ of"))
