"""How a tab gets its token, and how long that lasts."""

import socket
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.end_to_end.browser import address
from tests.end_to_end.driver import alive, kill, until


def own_address(headway, port=0):
    """A port that is named is refused until the last connection at it has ended."""
    return until(lambda: headway("ui", "--no-open", "--port", port, code=None).stdout.strip())


def token_of(url):
    return url.partition("token=")[2]


def status(url, token):
    connection = HTTPConnection("127.0.0.1", urlsplit(url).port)
    connection.request("GET", "/page/caller", headers={"Authorization": f"Bearer {token}"})
    with connection.getresponse() as response:
        return response.status


def holder_of(headway):
    path = str(headway.home / "ui.sock")

    def the_only_one():
        found = [x for x in psutil.process_iter(["cmdline"]) if path in (x.info["cmdline"] or ())]
        return len(found) == 1 and found[0]

    return until(the_only_one)


def paste(page, text):
    page.get_by_label("Address or token").fill(text)
    page.keyboard.press("Enter")


@contextmanager
def another_program(port):
    """A server that refuses every request. Yields the paths that it was asked for."""
    asked = []

    class Refuser(BaseHTTPRequestHandler):
        timeout = 2

        def do_GET(self):
            asked.append(urlsplit(self.path).path)
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", port), Refuser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield asked
        server.shutdown()


def test_the_owners_page_outlasts_a_restart_a_crash_and_a_stop_with_its_port_kept(fresh, visit):
    fresh("server", "start", "--name", "w")
    url = own_address(fresh)
    page = visit(url, "#/jobs")
    fresh("server", "restart")
    fresh.submit("--name", "after-restart", "true")
    expect(page.locator("#jobs")).to_contain_text("after-restart")

    kill(fresh.server_pid)
    expect(page.locator("#trouble")).to_have_text("The server does not answer.")
    expect(page.locator("#stale")).to_contain_text("Stale")
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", urlsplit(url).port), reuse_port=True)
    fresh.submit("--name", "after-crash", "--wait", "true")
    expect(page.locator("#jobs")).to_contain_text("after-crash")
    expect(page.locator("#stale")).to_be_empty()

    fresh("server", "stop")
    page.reload()
    expect(page.locator("body")).to_contain_text("server is not running")
    holder = holder_of(fresh)
    assert token_of(url) not in str([holder.cmdline(), holder.environ()])
    files = [x for x in fresh.home.rglob("*") if x.is_file()]
    assert [x for x in files if token_of(url).encode() in x.read_bytes()] == []

    assert address(fresh) == url
    until(lambda: page.reload().ok)  # The browser may have kept a spare connection to the holder.
    expect(page.locator("#jobs")).to_contain_text("after-crash")


def test_once_the_port_is_free_the_token_is_void_and_the_page_runs_nothing_from_there(fresh, visit):
    fresh("server", "start", "--name", "w")
    url = own_address(fresh)
    port = urlsplit(url).port
    page = visit(url, "#/machines")
    expect(page.locator("#workers")).to_contain_text("ready")
    fresh("server", "stop")
    kill(holder_of(fresh).pid)

    with another_program(port) as asked:
        expect(page.locator("#sign-in")).to_contain_text("no longer valid")
        elsewhere = own_address(fresh)
        paste(page, elsewhere)
        expect(page.locator("#sign-in")).to_contain_text("Open it in the address bar")
        paste(page, f"hw_{'0' * 48}.{'0' * 64}")
        expect(page.locator("#sign-in")).to_contain_text("not safe to use here")
    assert "/" not in asked
    assert status(elsewhere, token_of(url)) == 401

    moved = own_address(fresh, port)
    assert status(moved, token_of(elsewhere)) == 401
    paste(page, moved)
    expect(page.locator("#workers")).to_contain_text("ready")

    holder = holder_of(fresh)
    fresh("ui", "--close")
    until(lambda: not alive(holder.pid))
    assert status(own_address(fresh, port), token_of(moved)) == 401


def test_a_port_at_which_another_program_still_has_a_connection_is_refused(headway):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        browser = socket.create_connection(("127.0.0.1", port))
        kept, _ = listener.accept()
    with browser, kept:
        assert "still has connections" in headway("ui", "--port", port, code=3).stderr


def test_a_link_opens_signed_in_but_a_tab_without_one_is_asked_for_a_token(headway, visit):
    url = address(headway)
    page = visit(url)
    expect(page.locator("#me")).not_to_be_empty()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Machines").click(button="middle")
    opened.value.bring_to_front()
    expect(opened.value.locator("#workers")).to_contain_text("bench1")
    assert token_of(url) not in opened.value.url + page.evaluate("JSON.stringify(localStorage)")

    bare = page.context.new_page()
    bare.goto(url.partition("?")[0] + "#/machines")
    paste(bare, "not a token")
    expect(bare.locator("#sign-in")).to_contain_text("There is no token in that")
    paste(bare, token_of(url)[:-1])
    expect(bare.locator("#sign-in")).to_contain_text("no longer valid")
    paste(bare, f" {token_of(url)} ")
    expect(bare.locator("#workers")).to_contain_text("bench1")


def test_a_removed_users_tabs_are_cleared_and_the_others_keep_their_colours(lab, visit):
    lab.open("--name", "bench7", "--cpus", 1)
    ann, zoe = lab.user("ann"), lab.user("zoe")
    job = ann.submit("--name", "anns-job", "--wait", "echo", "anns-output")
    zoe.submit("--name", "zoes-job", "true")
    page = visit(address(ann), "#/machines", ignore_https_errors=True)
    expect(page.locator("#workers")).to_contain_text("bench7")
    page.evaluate(f"location.hash = '#/jobs/{job}'")
    expect(page.locator("#log")).to_contain_text("anns-output")
    second = page.context.new_page()
    second.goto(address(ann).partition("?")[0] + "#/jobs")
    expect(second.locator("#jobs")).to_contain_text("zoes-job")

    zoes = visit(address(zoe), "#/jobs", ignore_https_errors=True)
    swatch = zoes.locator("#jobs tr", has_text="zoes-job").locator(".swatch")
    colour = swatch.get_attribute("style")
    lab("user", "remove", "ann")
    for tab in (page, second):
        expect(tab.locator("#sign-in")).to_contain_text("no longer valid")
        left = tab.content() + tab.evaluate("JSON.stringify([sessionStorage, localStorage])")
        assert [x for x in ("anns-", "zoes-", "bench7", ann.token) if x in left] == []

    lab("server", "restart")
    lab("user", "add", "abe")
    lab("user", "add", "bob")
    until(lambda: zoe("jobs", code=None).returncode == 0)  # The TLS port opens last.
    zoes.reload()
    assert swatch.get_attribute("style") == colour
