"""How a real Slurm and a real SSH server are treated: few calls, and none after a refused login."""

from itertools import pairwise

import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until

NOTE_AND_WAIT = f"echo $$ >> pids; {UNTIL_RELEASED}"
CLOSED = ["--partition=closed"]


@pytest.fixture
def lab(slurm):
    """The server's calls of Slurm are noted. A file such as `sbatch.first` is run before each."""
    with slurm.borrower() as lab:
        (folder := lab.folder / "bin").mkdir()
        for program in ("sbatch", "squeue", "scancel"):
            base = lab.folder / program
            base.touch()
            base.with_suffix(".first").touch()
            note = f'[ -n "$SLURM_JOB_ID" ] || {{ date +%s.%N >> {base}; . {base}.first; }}'
            (folder / program).write_text(f'#!/bin/sh\n{note}\nexec /usr/bin/{program} "$@"\n')
            (folder / program).chmod(0o755)
        lab.env["PATH"] = f"{folder}:{lab.env['PATH']}"
        lab.open()
        yield lab


def site_state(lab):
    return lab.json("site", "list")[0]["state"]


def shortest_gap(lab):
    return min(float(b) - float(a) for a, b in pairwise(lab.lines("squeue")))


def test_nothing_waits_for_a_listing(lab):
    lab.apply(poll="1h", submit_args=CLOSED)
    job = lab.shell(NOTE_AND_WAIT, "--array", "1-2")
    until(lambda: "PartitionDown" in lab.json("why", job)["reason"])

    lab.apply(poll="1h")
    lab.pids(2)
    lab("site", "check", "campus")
    (lab.folder / "sbatch.first").write_text("echo Invalid account >&2; exit 1")
    assert "Invalid account" in lab("site", "check", "campus", code=1).stderr
    assert "not yet known" not in lab("site", "remove", "campus").stderr
    assert not list(lab.home.glob("pilots/*"))
    assert "not yet known" not in lab("server", "stop", "--force").stderr

    until(lambda: not lab.site.queue())
    assert [len(lab.lines(x)) for x in ("squeue", "sbatch", "scancel")] == [1, 6, 5]


def test_by_default_old_and_new_terms_together_list_once_in_10_seconds(lab):
    lab.apply(poll=None, submit_args=CLOSED)
    lab.submit("true")
    until(lambda: lab.lines("squeue"))

    lab.apply(poll=None, submit_args=CLOSED, cpus=2)
    until(lambda: len(lab.lines("squeue")) > 1)

    assert shortest_gap(lab) >= 10


def test_a_cancellation_that_did_nothing_is_repeated_and_frees_no_place(lab):
    (lab.folder / "scancel.first").write_text("exit 0")
    lab.apply(poll="3s", submit_args=CLOSED, max_pilots=1)
    job = lab.submit("true")
    until(lambda: lab.pilots("queued"))

    lab.apply(poll="3s", max_pilots=1)
    until(lambda: len(lab.lines("scancel")) > 1)
    assert len(lab.lines("sbatch")) == 1

    (lab.folder / "scancel.first").write_text("")
    lab("wait", job)


def test_a_job_that_a_failing_sbatch_made_is_removed_before_another_is_sent(lab):
    fail = "echo Protocol authentication error >&2; exit 1"
    (lab.folder / "squeue.first").write_text(fail)
    (lab.folder / "sbatch.first").write_text(f'/usr/bin/sbatch "$@" > /dev/null; {fail}')
    lab.apply(submit_args=CLOSED, max_pilots=1)
    lab.submit("true")
    until(lambda: len(lab.pilots("failed")) > 1)
    (stray,) = lab.site.queue()
    assert site_state(lab) == "unreachable"

    (lab.folder / "sbatch.first").write_text("")
    (lab.folder / "squeue.first").write_text("")
    (pilot,) = until(lambda: lab.pilots("queued"))

    assert lab.site.queue() == [pilot["batch_id"]] != [stray]
    assert shortest_gap(lab) >= 1


def test_a_job_that_arrives_after_its_pilot_was_given_up_is_removed(lab):
    here = lab.folder
    (here / "sbatch.first").write_text(
        f"cp pilot.sh {here}; cd {here}; kill -9 {(server := lab.server_pid)}; {UNTIL_RELEASED}; "
        '/usr/bin/sbatch "$@" > late; exit'
    )
    lab.apply(submit_args=CLOSED)
    job = lab.submit("true")
    until(lambda: not alive(server))
    lab("cancel", job)
    lab("pilot", "cancel", 1)

    lab.release()
    until(lambda: lab.lines("late"))

    until(lambda: not lab.site.queue(), seconds=120)


def test_a_check_of_a_site_that_is_down_ends(lab):
    for program in ("sbatch", "squeue"):
        (lab.folder / f"{program}.first").write_text("echo Socket timed out >&2; exit 1")
    lab.apply()

    assert "Socket timed out" in lab("site", "check", "campus", code=1).stderr


def test_a_site_at_its_submit_limit_is_full_until_a_pilot_ends(lab):
    limit = "QOSMaxSubmitJobPerUserLimit"
    (lab.folder / "sbatch.first").write_text(
        f'[ -z "$(/usr/bin/squeue --noheader)" ] || {{ echo {limit} >&2; exit 1; }}'
    )
    lab.apply()
    job = lab.shell(NOTE_AND_WAIT, "--array", "1-3")
    lab.pids(1)
    until(lambda: "campus is full" in lab.json("why", job)["reason"])
    until(lambda: limit in lab("site", "list").stdout)

    lab("pilot", "cancel", 1)
    lab.pids(2)
    lab.release()
    lab("wait", job)

    assert (lab.pilots("failed"), list(lab.home.glob("pilots/*-2"))) == ([], [])


def test_after_a_refused_login_none_is_tried_until_a_check(lab, ssh):
    keys, log = ssh.folder / "authorized_keys", ssh.folder / "sshd.log"
    login = {key: ssh.terms[key] for key in ("ssh_args", "credentials")}
    conf = {"SLURM_CONF": lab.env["SLURM_CONF"]}
    lab.apply(login="site", env=conf, folder=lab.folder / "far", max_pilots=2, **login)
    job = lab.shell(NOTE_AND_WAIT)
    lab.pids(1)

    def restart():
        kill(lab.server_pid)
        until(lambda: site_state(lab) == "login_refused")

    keys.rename(hidden := keys.with_name("hidden"))
    restart()
    second = lab.submit("true")
    said = until(lambda: "refused" in (x := lab.json("why", second)["reason"]) and x)
    assert "campus has refused the login" in said
    assert "`headway site check campus`" in lab("site", "list").stdout
    restart()
    lab.release()
    lab("wait", job, second)
    until(lambda: lab.pilots("leaving"))
    assert "since a login was refused: campus-1" in lab("server", "stop").stderr
    assert log.read_text().count("authenticating user") == 1

    hidden.rename(keys)
    lab("site", "check", "campus")
    lab.until_all_have_left()
    assert (site_state(lab), list(lab.folder.glob("far/*"))) == ("ready", [])
