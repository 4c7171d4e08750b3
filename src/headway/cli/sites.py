"""`site` and `pilot`: borrowing workers from Slurm, HTCondor, SSH hosts and Dask."""

import click

from headway.cli import parameters as p
from headway.cli.output import (
    local_time,
    plain,
    print_json,
    print_lines,
    print_table,
    say,
)
from headway.client.client import Client
from headway.model.sites import PilotState
from headway.model.units import format_duration, format_size, plural
from headway.model.views import CredentialInfo, PilotInfo, SiteInfo, StoryLine

_ENDED_SHOWN = 10


@click.group()
def site() -> None:
    """Borrow workers from Slurm, HTCondor, SSH hosts or Dask when tasks wait.

    \b
    Example:
      headway site apply sites.toml
      headway site check campus
    """


@site.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--host", help="Where pilots reach this machine.  [default: its name]")
@p.json_option
def apply(file: str, host: str | None, as_json: bool) -> None:
    """Add or replace the sites of a file, and start the cluster if there is none.

    As a first command it starts no worker here, so it is safe on a login node.

    \b
    Example, with this in sites.toml:
      [sites.campus]
      kind = "slurm"
      max_pilots = 8
      cpus = 4
      lifetime = "4h"
      submit_args = ["--partition=main"]
    """
    _show(Client().sites.apply(file, host=host), as_json)
    if not as_json:
        say("Pilots are submitted when tasks wait. To try one now: `headway site check NAME`.")


@site.command("list")
@p.json_option
def list_sites(as_json: bool) -> None:
    """List the sites, with their pilots and their troubles.

    \b
    Example:
      headway site list --json
    """
    _show(Client().sites.list(), as_json)


@site.command()
@click.argument("name")
@click.option("--credential", help="The one to try.  [default: a refused one, or the first valid]")
@click.option("--on", metavar="HOST", help="Which of an ssh site's hosts to try.")
@click.option("--timeout", type=p.DURATION, help="Give up after this long, with exit code 124.")
@p.json_option
def check(
    name: str, credential: str | None, on: str | None, timeout: float | None, as_json: bool
) -> int:
    """Submit one pilot, and report each step. It runs no task, and ends a suspension if it joins.

    A login that was refused is tried again.

    \b
    Example:
      headway site check campus --timeout 10m
    """

    def print_step(step: StoryLine) -> None:
        line = f"{local_time(step.at)}  {plain(step.text)}"
        if as_json:
            say(line)
        else:
            print_lines([line])

    pilot = Client().sites.check(
        name, credential=credential, on=on, timeout=timeout, on_step=print_step
    )
    if as_json:
        print_json(pilot)
    if pilot.state is PilotState.ENDED and pilot.worker:
        say(f"{name} works.")
        return 0
    say(f"Error: The check of {name} failed. {plain(pilot.reason)}")
    return 1


@site.command()
@click.argument("name")
@p.json_option
def remove(name: str, as_json: bool) -> None:
    """Remove a site and its pilots. Their tasks run again elsewhere.

    \b
    Example:
      headway site remove campus
    """
    sites = Client().sites.remove(name)
    if as_json:
        print_json(sites)
    else:
        say(f"Removed {name}.")


@click.group()
def pilot() -> None:
    """Look at the pilots: the batch jobs and SSH commands that bring workers.

    \b
    Example:
      headway pilot list
    """


@pilot.command("list")
@click.option("--all", "everything", is_flag=True, help="Not only the last few that are over.")
@p.json_option
def list_pilots(everything: bool, as_json: bool) -> None:
    """List the pilots, with each one's state, credential and reason.

    \b
    Example:
      headway pilot list --all
    """
    pilots = Client().pilots.list(finished=None if everything or as_json else _ENDED_SHOWN)
    if as_json:
        print_json(pilots)
    elif pilots:
        header = ["PILOT", "SITE", "STATE", "CREDENTIAL", "BATCH ID", "SUBMITTED", "REASON"]
        print_table(header, map(_pilot_row, pilots))
    else:
        say("There are no pilots.")


@pilot.command()
@click.argument("id", metavar="PILOT", type=p.POSITIVE)
@p.json_option
def cancel(id: int, as_json: bool) -> None:
    """Remove a pilot from its site. Its tasks run again, and another may come for them.

    \b
    Example:
      headway pilot cancel 7
    """
    info = Client().pilots.cancel(id)
    if as_json:
        print_json(info)
    else:
        say(f"Pilot {id} is {info.state}.")


def _show(sites: list[SiteInfo], as_json: bool) -> None:
    if as_json:
        print_json(sites)
        return
    if not sites:
        say("There are no sites. `headway site apply FILE` adds some.")
        return
    print_table(["SITE", "KIND", "STATE", "PILOTS", "EACH", "CREDENTIALS"], map(_site_row, sites))
    for each in sites:
        notes = [_problem_of(credential) for credential in each.credentials if credential.problem]
        if each.reason and each.state != "no_credential":
            retry = f" The next try is at {local_time(each.retry_at)}." if each.retry_at else ""
            notes.append(each.reason + retry)
        print_lines(f"{each.name}: {plain(note)}" for note in notes)


def _problem_of(credential: CredentialInfo) -> str:
    end = local_time(credential.expires, full=True)
    return f"{credential.problem} Its expiry is {end}." if end else f"{credential.problem}"


def _site_row(site: SiteInfo) -> list[object]:
    each = [
        site.cpus and plural(site.cpus, "CPU"),
        site.memory and format_size(site.memory),
        site.gpus and plural(site.gpus, "GPU"),
        site.lifetime and format_duration(site.lifetime),
    ]
    names = (_with_user(credential.name, credential.user) for credential in site.credentials)
    return [
        site.name,
        site.kind,
        site.state.replace("_", " "),
        f"{sum(site.pilots.values())}/{site.max_pilots}",
        ", ".join(text for text in each if isinstance(text, str)) or None,
        f"{site.credential_policy}: {', '.join(names)}" if site.credentials else None,
    ]


def _pilot_row(pilot: PilotInfo) -> list[object]:
    return [
        pilot.id,
        pilot.site,
        pilot.state,
        pilot.credential and _with_user(pilot.credential, pilot.user),
        pilot.batch_id,
        local_time(pilot.submitted),
        pilot.reason,
    ]


def _with_user(credential: str, user: str | None) -> str:
    return f"{credential} ({user})" if user else credential
