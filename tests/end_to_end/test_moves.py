"""Bookings that move, through the command line and on real workers."""

from tests.end_to_end.driver import UNTIL_RELEASED, until

LATER = ("--from", "+1h", "--for", "1h")


def seats(infos):
    return [(seat["name"], *seat["gpus"]) for seat in infos]


def test_a_booking_moves_to_a_gpu_that_comes_free_and_says_so(fresh):
    fresh("server", "start", "--name", "a", "--cpus", 4, "--gpus", 2)
    run = fresh.shell(UNTIL_RELEASED, "--gpus", 1)
    other = fresh.shell(UNTIL_RELEASED, "--gpus", 1, "--time", "2h")
    booked = fresh("book", "--gpus", 1, "--cpus", 1, "--force", *LATER)
    assert f"This restarts job {run}" in booked.stderr

    fresh("cancel", other)
    until(lambda: fresh.json("show", "b1")["moves"])

    assert "restart" not in fresh("why", run).stdout
    (info,) = fresh.json("bookings")
    (move,) = info["moves"]
    assert (seats(move["before"]), seats(move["after"])) == ([("a", "0")], [("a", "1")])
    assert (move["after"], move["reason_code"]) == (info["workers"], "spared_job")
    assert "b1 moved from GPU 0 on a to GPU 1 on a at " in fresh("bookings").stderr
    assert f"It spared job {run}." in fresh("show", "b1").stdout


def test_after_a_restart_it_moves_to_a_new_worker_that_shares_its_folder(lab):
    lab.open("--name", "a", "--cpus", 1)
    lab("submit", "--on", "a", "--shell", "--", UNTIL_RELEASED)
    lab("book", "--cpus", 1, *LATER)
    lab("server", "restart")

    lab.join("b", options=["--no-shared-fs"])
    lab.join("c")

    until(lambda: seats(lab.json("show", "b1")["workers"]) == [("c",)])
    assert len(lab.json("show", "b1")["moves"]) == 1
