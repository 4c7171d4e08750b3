"""`headway slurm`, which hands its arguments to the package `headway_slurm` unread."""

import click


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("command", required=True)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def slurm(command: str, arguments: tuple[str, ...]) -> int:
    """Run Slurm's sbatch, srun, squeue, sacct, scancel, scontrol or sinfo on Headway.

    `path` prints a folder that has them under their own names, for scripts and tools that call
    them.

    \b
    Examples:
      headway slurm sbatch --array 1-10 job.sh
      headway slurm squeue --me
      export PATH="$(headway slurm path):$PATH"
    """
    from headway_slurm.__main__ import main

    return main([command, *arguments])
