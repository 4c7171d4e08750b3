"""srun on two workers. The messages and exit codes are those of Slurm 22.05."""

import os
import pty
import select
import signal
import termios

import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until

pytestmark = pytest.mark.timeout(900)

NOTE_PID = "echo $$ >> pids"


def test_tasks_are_laid_out_in_blocks_and_know_their_places(front):
    show = "echo $SLURM_STEP_ID $SLURM_PROCID/$SLURM_NTASKS $SLURM_NODEID.$SLURM_LOCALID"
    show += " $HEADWAY_NODE_RANK $SLURMD_NODENAME $(($$ - SLURM_TASK_PID))"
    script = f"""
        show() {{ {show}; }}; export -f show
        srun bash -c show
        srun -n3 -m cyclic bash -c show
        srun -N1 -n1 -w "$(scontrol show hostnames | tail -1)" bash -c show
        srun -N1 -n1 -r1 srun -N1 -n1 -x "${{HEADWAY_NODES#*,}}" bash -c show
        unset $(env | grep -o '^SLURM_[A-Z_]*' | grep -v JOB_ID)
        srun bash -c show
    """
    out, err = front.batch("-N2 --ntasks-per-node=2", script)
    first, second = "0 127.0.0.1 0", "1 127.0.0.2 0"
    whole = [f"0/4 0.0 {first}", f"1/4 0.1 {first}", f"2/4 1.0 {second}", f"3/4 1.1 {second}"]
    assert (sorted(out), err) == (
        [
            *(f"0 {task}" for task in whole),
            *(f"1 0/3 0.0 {first}", f"1 1/3 1.0 {second}", f"1 2/3 0.1 {first}"),
            f"2 0/1 0.0 {second}",
            f"4 0/1 0.0 {first}",
            *(f"5 {task}" for task in whole),
        ],
        [],
    )


def test_tasks_have_the_limits_that_their_script_has_set(front):
    script = "ulimit -Ss 4321; srun sh -c 'ulimit -s'; srun -n1 --propagate=NONE sh -c 'ulimit -s'"
    (*passed, own), _ = front.batch("-N2", script)
    assert passed == ["4321", "4321"]
    assert own != "4321"


def test_a_loop_of_steps_waits_for_free_gpus_and_uses_them_all(front):
    front.write(
        "work",
        f"""
        gpu=$HEADWAY_WORKER.$CUDA_VISIBLE_DEVICES
        mkdir $gpu || exit
        echo $gpu $SLURM_STEP_ID >> started
        {UNTIL_RELEASED}
        rmdir $gpu
        """,
    )
    script = "for i in 1 2 3 4 5 6; do srun -n1 -N1 --exclusive --gres=gpu:1 sh work & done; wait"
    job = front.sbatch("-N2 -n8 --gres=gpu:2 -o out", script)
    until(lambda: len(front.lines("started")) == 4 and len(front.lines("out")) == 2, 300)
    gpus = sorted(line.split()[0] for line in front.lines("started"))
    assert gpus == ["far.0", "far.1", "head.0", "head.1"]

    busy = front.sh(f"srun --jobid {job.id} -I -N1 true", code=1).stderr
    assert (
        busy == f"srun: error: Unable to create step for job {job.id}: Requested nodes are busy\n"
    )
    look = front.sh(f"srun --jobid {job.id} --overlap -l printenv CUDA_VISIBLE_DEVICES")
    assert sorted(look.stdout.splitlines()) == ["0: 0,1", "1: 0,1"]

    front.release()
    assert front.ended(job) == "succeeded"
    assert sorted(int(line.split()[1]) for line in front.lines("started")) == [0, 1, 2, 3, 5, 6]
    waited = f"srun: Job {job.id} step creation temporarily disabled, retrying"
    assert sorted(front.lines("out")) == [
        *[f"{waited} (Requested nodes are busy)"] * 2,
        *[f"srun: Step created for job {job.id}"] * 2,
    ]


def test_streams_reach_every_task_and_lines_stay_whole(front):
    front.write("halves", "for i in $(seq 300); do printf $SLURM_PROCID; sleep 0; echo $1; done")
    script = """
        srun sh halves x > mixed
        seq 400000 | srun sh -c '[ $SLURM_PROCID = 0 ] && exec sh wait || tail -1 >> tails'
        echo one | srun -l -i 1 cat
        mkdir sub; echo a > sub/in0; echo b > sub/in1; echo old > sub/out-00
        srun -n2 -D sub -i in%t -o out-%2t sh -c 'cat; basename $PWD >&2'
        srun -n2 -l -o both-%s -e none sh -c 'printf x; echo lost >&2'
        B=2 srun -N1 -n1 --export=A=1 sh -c 'echo $A.$B'
        printf '1 echo one %%o\\n* echo rest %%t\\n' > conf; srun -n2 --multi-prog conf ! | sort
        srun -N1 -n1 yes | head -1; echo ${PIPESTATUS[0]}
    """
    front.write("wait", "until [ $(cat tails 2> /dev/null | wc -l) = 2 ]; do sleep 0.05; done")
    out, err = front.batch("-N2 -n3", script)
    assert sorted(front.lines("mixed")) == ["0x"] * 300 + ["1x"] * 300 + ["2x"] * 300
    assert front.lines("tails") == ["400000"] * 2
    assert [front.read(f"sub/out-0{x}") for x in "01"] == ["a\nsub\n", "b\nsub\n"]
    assert sorted(front.lines("both-4")) == ["0: x", "1: x"]
    assert (out, err) == (["1: one", "1.", "one 0 !", "rest 0 !", "y", "141"], [])


def test_failures_give_slurms_codes_and_messages(front):
    script = """
        srun sh -c 'exit $((SLURM_PROCID * 3))'; echo $?
        srun sh -c '[ $SLURM_PROCID = 1 ] && exit 200; kill -HUP $$'; echo $?
        srun -K sh -c '[ $SLURM_PROCID = 1 ] && exit 3; exec sleep 900'; echo $?
        srun -W1 sh -c '[ $SLURM_PROCID = 1 ] || exec sleep 900'; echo $?
        srun -n1 nonesuch; echo $?
        srun -n1 -o no/where%t true; echo $?
        srun -n3 true; echo $?
        srun --gpus=1 true; echo $?
        srun --task-prolog=x true; echo $?
    """
    out, err = front.batch("-n2 -w head", script)
    assert out == ["3", "129", "143", "137", "2", "1", "1", "1", "255"]
    for ending in (
        "srun: error: head: task 1: Exited with exit code 3",
        "srun: error: head: task 0: Hangup",
        "srun: error: head: task 0: Terminated",
        "srun: First task exited 1s ago",
        "execve(): nonesuch: No such file or directory",
        "no/where0: No such file or directory",
        "More processors requested than permitted",
        "Step requested GRES but job doesn't have GRES",
        "--task-prolog is not supported by Headway: call it from the script, "
        "or from a wrapper around the command",
    ):
        assert any(line.endswith(ending) for line in err), err


def test_signals_are_passed_on_and_tasks_end_with_srun(front):
    front.write("task", f"trap 'echo USR1' USR1; {NOTE_PID}; while :; do sleep 0.05 & wait; done")
    script = f"""
        for i in 1 2; do srun sh task & echo $! >> sruns; wait $!; echo $?; done
        {UNTIL_RELEASED}
    """
    job = front.sbatch("-N2 -o out -e err", script)
    tasks, (srun,) = front.pids(2), front.pids(1, "sruns")
    os.kill(srun, signal.SIGUSR1)
    until(lambda: front.lines("out") == ["USR1"] * 2)
    os.kill(srun, signal.SIGTERM)
    until(lambda: front.lines("out")[2:] == ["137"])
    assert not any(map(alive, tasks))

    tasks, srun = front.pids(4)[2:], front.pids(2, "sruns")[1]
    os.kill(srun, signal.SIGUSR1)  # Its answer shows that srun knows of both tasks.
    until(lambda: front.lines("out")[3:] == ["USR1"] * 2)
    os.kill(srun, signal.SIGKILL)
    until(lambda: not any(map(alive, tasks)))
    assert job.state == "running"


def test_the_tasks_of_a_cancelled_job_get_one_sigterm_and_time_to_save(front):
    save = f"echo TERM; {UNTIL_RELEASED}; echo saved; exit"
    front.write("task", f"trap '{save}' TERM; {NOTE_PID}; while :; do sleep 0.05 & wait; done")
    job = front.sbatch("-N2 -o out -e err", "srun sh task")
    front.pids(2)
    front.sh(f"scancel {job.id}")
    until(lambda: front.lines("out") == ["TERM"] * 2)
    front.release()
    assert front.ended(job) == "cancelled"
    assert front.lines("out") == ["TERM", "TERM", "saved", "saved"]


def test_outside_a_job_it_makes_one_that_ends_as_its_tasks_do(front):
    show = "cat; echo $SLURM_JOB_NAME $SLURM_NTASKS $HEADWAY_WORKER.$CUDA_VISIBLE_DEVICES; exit 7"
    result = front.sh(f"srun -n4 --gpus-per-task=1 sh -c '{show}'", code=7, input="in\n")
    gpus = ["far.0", "far.1", "head.0", "head.1"]
    assert sorted(result.stdout.splitlines()) == ["in"] * 4 + [f"sh 4 {gpu}" for gpu in gpus]
    (task,) = front.client.job("last").tasks()
    assert (task.state, task.exit_code) == ("failed", 7)
    assert "Cannot enter the working folder" in front.sh("srun -D nowhere true", code=1).stderr


def test_whole_workers_show_their_gpus_unless_they_are_held_for_their_memory(front):
    show = "printenv CUDA_VISIBLE_DEVICES"
    assert front.sh(f"srun -N2 --exclusive {show}").stdout == "0,1\n0,1\n"
    assert front.sh(f"srun -N2 --mem=0 --gres=gpu:1 {show}").stdout == "0\n0\n"


def test_its_own_job_ends_if_it_is_killed_while_it_waits_or_runs(front):
    running = front.background(f"exec srun -N2 --exclusive sh -c '{NOTE_PID}; exec sleep 900'")
    tasks, first = front.pids(2), front.client.job("last")
    assert "Requested nodes are busy" in front.sh("srun -I true", code=1).stderr
    assert front.client.job("last").state == "cancelled"
    for number in (signal.SIGINT, signal.SIGKILL):
        waiting = front.background("exec srun true")
        assert "queued and waiting for resources" in waiting.stderr.readline()
        waiting.send_signal(number)
        assert front.ended(front.client.job("last")) == "cancelled"
    running.kill()
    assert front.ended(first) == "cancelled"
    assert not any(map(alive, tasks))


def test_a_cancelled_job_of_its_own_is_no_success(front):
    task = f'trap "exit 0" TERM; {NOTE_PID}; while :; do sleep 0.05 & wait; done'
    srun = front.background(f"exec srun sh -c '{task}'")
    front.pids(1)
    front.client.job("last").cancel()
    assert "Force Terminated job" in srun.communicate()[1]
    assert srun.returncode == 1


def test_a_terminal_with_a_gpu_in_which_srun_works_again(front):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (31, 97))
    before = termios.tcgetattr(theirs)
    line = "exec srun -w far -c2 --gres=gpu:1 --pty bash --norc"
    srun = front.background(line, stdin=theirs, stdout=theirs, stderr=theirs)
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    until(lambda: shows(b"bash-"), 300)
    os.write(ours, b"stty size; srun -l -n2 sh -c 'echo $HEADWAY_WORKER.$CUDA_VISIBLE_DEVICES'\r")
    until(lambda: all(map(shows, [b"31 97", b"0: far.0", b"1: far.0"])), 300)
    until(lambda: shows(b"") and screen.count(b"bash-") == 2)
    os.write(ours, b"sh -c 'echo $((6 * 7))nd; exec sleep 900'\r")
    until(lambda: shows(b"42nd"))
    os.write(ours, b"\x03")
    until(lambda: shows(b"^C") and screen.count(b"bash-") == 3)
    os.write(ours, b"exit 4\r")
    assert srun.wait(300) == 4
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)


def test_a_script_that_outlives_the_loss_of_a_node_is_no_success(front):
    script = """
        [ "$SLURM_RESTART_COUNT" ] || srun -N1 -n1 -r1 sh -c 'echo $PPID > deputy; exec sleep 900'
        exit 0
    """
    job = front.sbatch("-N2", script)
    kill(*front.pids(1, "deputy"))
    assert front.ended(job) == "succeeded"
    assert [attempt.failure for attempt in job.task(1).history] == ["lost", None]
