"""`exec` and `forward`: reaching into a running task."""

from typing import Any

import click

from headway.cli import parameters as p
from headway.client.client import Client
from headway.model.errors import BadInputError

_node_option = click.option(
    "--node", type=p.COUNT, default=0, metavar="RANK", help="Which of its nodes.  [default: 0]"
)
_PORT = p.whole_number(1, 65_535)


@click.command("exec")
@click.argument("target", metavar="JOB[.INDEX]", type=p.JOB_OR_TASK)
@click.argument("command", nargs=-1, type=click.Path(readable=False))
@_node_option
@click.option(
    "--pty", is_flag=True, help="Give it a terminal. The default command is then a shell."
)
@click.option("--env", type=p.VARIABLE, multiple=True, help="Set a variable for the command.")
@click.option("--cwd", type=click.Path(readable=False), help="Its folder.  [default: the task's]")
def exec_(target: p.Target, command: list[str], pty: bool, **given: Any) -> int:
    """Run a command inside a running task of yours, with its folder, variables and GPUs.

    The command counts against the task's limits, and ends with it. Its streams and signals are
    this command's, and so is its exit code: 128 + N for signal N, and 125 for a failure of
    Headway's own.

    \b
    Examples:
      headway exec 12 -- nvidia-smi
      headway exec 12.3 --node 1 --pty -- top
      headway exec last --pty
    """
    from headway.cli.step_streams import fill_closed_streams
    from headway.cli.stepping import LOGIN_SHELL, run_step
    from headway.client import terminal

    if not (command or pty):
        raise BadInputError("There is no command. Put it after `--`, or add --pty for a shell.")
    fill_closed_streams()
    env = (terminal.variables() if pty else {}) | dict(given["env"])
    job = Client().job(target.job)
    step = job.exec(
        command or LOGIN_SHELL,
        target.index,
        node=given["node"],
        env=env,
        cwd=given["cwd"],
        terminal=terminal.size() if pty else None,
    )
    return run_step(step, pty)


@click.command()
@click.argument("target", metavar="JOB[.INDEX]", type=p.JOB_OR_TASK)
@click.argument("port", type=_PORT)
@_node_option
@click.option(
    "--local-port",
    type=p.whole_number(0, 65_535),
    help="Listen here, or with 0 on any free port.  [default: PORT, if it is free]",
)
def forward(target: p.Target, port: int, node: int, local_port: int | None) -> None:
    """Reach a port of a running task of yours from this machine's loopback, until the task ends.

    It prints the address. Only your own account can connect to that.

    \b
    Examples:
      headway submit --gpus 1 --time 8h -- jupyter lab --no-browser --KernelManager.transport=ipc
      headway logs last --stderr --follow    # until it shows its address
      headway forward last 8888
    """
    from headway.cli.forwarding import Forwarder

    Forwarder(Client().job(target.job), target.index, node, port).serve(local_port)
