"""The options with which `jobs` and `cancel` choose jobs."""

from collections.abc import Callable

import click

from headway.cli import parameters as p


def filter_options(function: p.F) -> p.F:
    options: Callable[[p.F], p.F] = p.combine(
        click.option("--name", metavar="PATTERN", help="Only jobs so named, such as 'train*'."),
        click.option("--state", type=p.STATE, help="Only the jobs in this state."),
        click.option("--mine", is_flag=True, help="Your own jobs."),
        click.option("--user", metavar="NAME", help="This user's jobs."),
    )
    return options(function)
