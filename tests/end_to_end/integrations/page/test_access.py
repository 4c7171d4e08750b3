"""Who can open the page, and by which means."""

import stat
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import expect

from tests.end_to_end.browser import address
from tests.end_to_end.driver import until


def test_it_works_by_keyboard_on_a_narrow_screen_in_either_theme(headway, visit):
    headway("run", "--name", "x" * 200, "true")
    page = visit(address(headway), viewport={"width": 340, "height": 700}, color_scheme="dark")
    background = "getComputedStyle(document.body).backgroundColor"

    def tab_to(name):
        target = page.get_by_role("button" if "Book" in name else "link", name=name).first
        expect(target).to_be_visible()
        until(
            lambda: (
                page.keyboard.press("Tab") or target.evaluate("x => x === document.activeElement")
            )
        )
        page.keyboard.press("Enter")

    tab_to("Book bench1")
    page.keyboard.press("Enter")
    expect(page.locator("#bookings")).to_contain_text("on bench1")
    for link, part, text in (
        ("Machines", "#workers", "bench1"),
        ("Jobs", "#job-list", "succeeded"),
        ("xxx", "#logs", "Logs of"),
    ):
        tab_to(link)
        expect(page.locator(part)).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340

    dark = page.evaluate(background)
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.locator("#log")).to_contain_text("Nothing on stdout.")
    assert (dark, page.evaluate(background)) == ("rgb(21, 25, 30)", "rgb(255, 255, 255)")
    assert "token" not in page.url


def test_a_user_comes_over_tls_and_sees_troubles_but_not_the_logs_of_others(lab, visit):
    lab.open("--name", "w", "--cpus", 1)
    lab("run", "--shell", "echo pri''vate; exit 1", code=1)
    lab("worker", "drain", "w")
    site = '[sites.campus]\nkind = "slurm"\ncredentials = [{name = "grid", x509_proxy = "gone"}]'
    (lab.folder / "sites.toml").write_text(site)
    lab("site", "apply", "sites.toml")
    page = visit(address(lab.user("ann")), "#/jobs/1", ignore_https_errors=True)

    expect(page.locator("#tasks")).to_contain_text("Exit code 1")
    assert "private" not in page.content()
    assert page.locator("#job button:visible").count() == 0
    page.get_by_role("link", name="Machines").click()
    expect(page.locator("#workers")).to_contain_text("draining")
    expect(page.locator("#sites")).to_contain_text("The credential grid is skipped")


def test_the_port_is_on_loopback_and_serves_neither_strangers_nor_other_sites(fresh):
    (opener := fresh.folder / "opener").write_text('#!/bin/sh\necho "$1" > "$0.said"\n')
    opener.chmod(0o755)
    url = urlsplit(fresh("ui", "--port", 0, env={"BROWSER": str(opener)}).stdout.strip())
    bearer = {"Authorization": f"Bearer {url.query.removeprefix('token=')}"}

    def status(path, method="GET", **headers):
        connection = HTTPConnection(url.hostname, url.port)
        connection.request(method, path, '{"older_than": 0}' * (method == "POST"), headers)
        with connection.getresponse() as response:
            assert response.getheader("Set-Cookie") is None
            return response.status

    listening = psutil.Process(fresh.server_pid).net_connections()
    assert [tuple(x.laddr) for x in listening] == [("127.0.0.1", url.port)]
    for path in ("/page/machines", "/page/caller", "/api/v1/metrics"):
        assert [status(path), status(f"{path}?token=%ff"), status(path, **bearer)] == [
            401,
            401,
            200,
        ]
    assert [status("/"), status(f"/api/v1/jobs?{url.query}")] == [200, 401]
    assert status("/api/v1/prune", "POST", Origin=f"http://{url.netloc}", **bearer) == 200
    assert status("/api/v1/prune", "POST", Origin="http://other.example", **bearer) == 403
    assert status("/api/v1/jobs", Host=f"other.example:{url.port}", **bearer) == 403

    leap = Path(urlsplit(until(lambda: fresh.lines("opener.said"))[0]).path)
    assert (url.geturl() in leap.read_text(), stat.S_IMODE(leap.stat().st_mode)) == (True, 0o600)
