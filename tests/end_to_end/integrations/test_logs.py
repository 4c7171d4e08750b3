"""Both streams, labels and last lines, wherever a job's output is kept."""

from headway import Client
from headway.model.logs import LogChunks
from tests.end_to_end.driver import UNTIL_RELEASED, until


def test_each_stream_goes_to_its_own_unless_one_or_both_are_asked_for(cluster):
    job = cluster.shell("printf out{index}; echo err{index} >&2", "--array", "1-2", "--wait")

    plain = cluster("logs", job)
    only = cluster("logs", job, "--stdout")

    assert (plain.stdout, plain.stderr) == ("out1out2", "err1\nerr2\n")
    assert (only.stdout, only.stderr) == ("out1out2", "")
    assert cluster("logs", job, "--stderr").stdout == "err1\nerr2\n"
    assert cluster("logs", job, "--both").stdout == "out1\nerr1\nout2\nerr2\n"
    assert cluster("logs", job, "--tail", 1).stdout == "out1\nout2"
    cluster("logs", job, "--both", "--stderr", code=2)


def test_labels_have_the_values_of_tasks_and_the_ranks_of_nodes(cluster):
    (cluster.folder / "runs.csv").write_text("lr,seed\n0.1,7\n0.2,8\n")
    sweep = cluster.shell("echo {lr}; printf {seed} >&2", "--each-row", "runs.csv", "--wait")
    gang = cluster.shell("seq 3; echo e$HEADWAY_NODE_RANK >&2", "--nodes", 2, "--wait")

    labelled = cluster("logs", sweep, "--label")

    assert labelled.stdout == "[1 lr=0.1 seed=7] 0.1\n[2 lr=0.2 seed=8] 0.2\n"
    assert labelled.stderr == "[1 lr=0.1 seed=7] 7\n[2 lr=0.2 seed=8] 8\n"
    assert Client(cluster.home).job(gang).logs(both=True, label=True, tail=1) == (
        b"[1 node 0] 3\n[1 node 0] e0\n[1 node 1] 3\n[1 node 1] e1\n"
    )


def test_long_streams_come_whole_and_in_order_from_logs_and_from_files(cluster):
    script = "seq 600000; seq 700000 >&2"
    out, err = (b"".join(b"%d\n" % n for n in range(1, last + 1)) for last in (600000, 700000))
    for files in ((), ("--stdout", "o{index}", "--stderr", "e{index}")):
        job = Client(cluster.home).job(cluster.shell(script, "--array", "1-2", "--wait", *files))

        assert job.logs(both=True) == (out + err) * 2
        assert job.logs(both=True, tail=2) == b"599999\n600000\n699999\n700000\n" * 2
        assert job.logs(2, tail=599_999) == out[2:]
        assert job.logs(tail=0) == b""


def test_the_last_lines_of_an_attempt_are_its_own(cluster):
    script = "echo a$HEADWAY_ATTEMPT; echo b$HEADWAY_ATTEMPT; [ $HEADWAY_ATTEMPT = 2 ]"
    job = cluster.shell(script, "--retries", 1, "--stdout", "out", "--wait")

    assert cluster("logs", job, "--tail", 5).stdout == "a2\nb2\n"
    assert cluster("logs", job, "--tail", 1, "--attempt", 1).stdout == "b1\n"


def test_a_file_that_tasks_and_streams_share_is_printed_once(cluster):
    script = "#!/bin/sh\necho out\necho err >&2\n"
    cluster("slurm", "sbatch", "--wait", "--array=1-3%1", "-o", "all", input=script)

    printed = cluster("logs", "last")

    assert (sorted(printed.stdout.split()), printed.stderr) == (["err"] * 3 + ["out"] * 3, "")
    assert cluster("logs", "last", "--tail", 1).stdout.split() == cluster.lines("all")[-1:]


def test_standard_output_is_printed_when_standard_error_cannot_be_read(cluster):
    user = cluster.user("ann")
    job = user.shell("echo out; echo err >&2", "--stderr", "errors", "--wait")
    cluster("user", "set", "ann", "--own-account")

    printed = user("logs", job)

    assert printed.stdout == "out\n"
    assert printed.stderr.count("Standard error is left out") == 1
    user("logs", job, "--stderr", code=3)


def test_following_skips_old_lines_and_none_that_come_later(cluster):
    job = cluster.shell(f"seq 5; {UNTIL_RELEASED}; seq 6 9; echo end >&2")
    later = cluster.shell("seq 3", "--after", job)
    client = Client(cluster.home)
    until(lambda: client.job(job).logs().endswith(b"5\n"))

    follower = cluster.spawn("logs", job, "--follow", "--tail", 1)
    assert follower.stdout.readline() == "5\n"
    query = {"follow": True, "last_lines": 1}
    path, transport = f"/jobs/{later}/logs/chunks", client._transport
    cursor = transport.call("GET", path, dict, **query)["cursor"]
    cluster.release()
    cluster("wait", later)

    assert follower.communicate() == ("6\n7\n8\n9\n", "end\n")
    (chunk,) = transport.call("GET", path, LogChunks, cursor=cursor, **query).chunks
    assert chunk.data == b"1\n2\n3\n"
