"""The rules of docs/architecture.md that `lint-imports` cannot check."""

import ast
import re
from pathlib import Path

import pytest

import headway
from headway.model.jobs import JobSpec, SchedulingOptions
from headway.model.requests import Submission
from headway.model.views import JobDetails

SOURCE = Path(headway.__file__).parent
MUTATORS = {"add", "append", "clear", "discard", "insert", "pop", "remove", "setdefault", "update"}
OWNERS = {
    "booking": {"core/state/bookings.py"},
    # A job has an index of its leases, which their owner keeps.
    "job": {"core/state/jobs.py", "core/state/leases.py"},
    # The calendar owns where and when a lease is.
    "lease": {"core/state/leases.py", "core/calendar/calendar.py"},
    "pilot": {"core/state/pilots.py"},
    "status": {"core/state/sites.py"},
    "worker": {"core/state/roster.py"},
}


def modules(*packages):
    for package in packages:
        for path in sorted((SOURCE / package).rglob("*.py")):
            yield str(path.relative_to(SOURCE)), path.read_text()


def writes(source):
    """Each attribute that is assigned to or changed in place, other than an object's own."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case (ast.Attribute(ctx=ast.Store() | ast.Del()) as target) | ast.Subscript(
                ctx=ast.Store() | ast.Del(), value=ast.Attribute() as target
            ):
                pass
            case ast.Call(func=ast.Attribute(value=ast.Attribute() as target, attr=method)):
                if method not in MUTATORS:
                    continue
            case _:
                continue
        if ast.unparse(target.value) != "self":
            yield ast.unparse(target)


def test_writes_are_found_in_each_form():
    source = "a.b = c.d\ne.f[0] += 1\ng.h.append(i.j)\nself.k = 1\ndel self.l.m"

    assert set(writes(source)) == {"a.b", "e.f", "g.h", "self.l.m"}


def test_in_the_scheduler_only_owners_of_state_write_to_other_objects():
    writers = {name for name, source in modules("core") if any(writes(source))}

    assert {x for x in writers if not x.startswith(("core/state/", "core/calendar/"))} == set()


def test_a_record_is_written_only_by_its_owner():
    trespasses = [
        (name, target)
        for name, source in modules("core", "runtime", "server", "store", "text")
        for target in writes(source)
        if name not in OWNERS.get(target.partition(".")[0], {name})
    ]

    assert trespasses == []


@pytest.mark.parametrize("struct", [Submission, JobSpec, JobDetails])
def test_a_scheduling_option_reaches_the_request_the_stored_job_and_its_view(struct):
    assert issubclass(struct, SchedulingOptions)


def test_no_layer_between_the_client_and_the_scheduler_names_a_scheduling_option():
    carriers = modules("model", "client", "runtime", "server", "store")

    naming = {name for name, source in carriers if re.search(r"\bmax_failures\b", source)}

    assert naming == {"model/jobs.py", "client/submission.py"}
