"""Schemathesis, against the OpenAPI document of a real server."""

import os
from urllib.parse import urlsplit

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

EXAMPLES = int(os.environ.get("API_EXAMPLES", 12))
# These would end the test, or aim the server at hosts that it makes up.
LEFT_OUT = ("/server/stop", "/server/restart", "/cluster/start")
KNOWN = {"job": "1", "index": 1, "booking": "b1", "worker": "w", "user": "ann"}


@pytest.mark.timeout(3600)
def test_any_request_gets_an_answer_or_a_clear_error(lab):
    """There is no worker by then, so no command that is made up is ever run."""
    lab("server", "start", "--name", "w")
    lab("submit", "--wait", "false", code=1)
    lab("book", "--from", "+1h", "--for", "1h")
    lab("user", "add", "ann")
    lab("server", "stop")
    lab.open()
    port = open_port(lab)
    schema = schemathesis.openapi.from_url(
        f"{port['base_url']}/api/v1/openapi.json", headers=port["headers"]
    )
    operations = [each.ok() for each in schema.get_all_operations()]
    operations = [each for each in operations if not each.path.endswith(LEFT_OUT)]
    assert len(operations) > 40

    for operation in sorted(operations, key=lambda x: x.path.endswith("/cluster/stop")):
        cases = st.one_of([operation.as_strategy(generation_mode=x) for x in GenerationMode])

        @settings(max_examples=EXAMPLES)
        @given(cases, st.booleans())
        def ask(case, about_what_exists):
            if about_what_exists and case.path_parameters:
                case.path_parameters = {k: KNOWN.get(k, v) for k, v in case.path_parameters.items()}
            make_harmless(case)
            response = case.call(**port)
            if case.path.endswith("/server/page"):
                port.update(open_port(lab))
            assert response.status_code < 500, response.text
            if response.status_code >= 400:
                assert response.json()["message"].strip()
            case.validate_response(
                response, checks=[schemathesis.checks.response_schema_conformance]
            )

        ask()


def open_port(lab):
    """The address and the token of the page's port, as arguments of a call."""
    url = urlsplit(lab("ui", "--no-open", "--port", 0).stdout.strip())
    headers = {"Authorization": f"Bearer {url.query.removeprefix('token=')}"}
    return {"base_url": f"http://{url.netloc}", "headers": headers}


def make_harmless(case):
    """No poll waits, no site is ever asked for a pilot, and no other test's port is taken."""
    chosen_port = case.body.get("port") if isinstance(case.body, dict) else None
    if case.path.endswith("/server/page") and chosen_port in range(65_536):
        case.body["port"] = 0
    if case.path.endswith(("/workers", "/pilots/{pilot}", "/calls/changes")):
        case.query = {**(case.query or {}), "timeout": 0}
    if case.path.endswith("/logs"):
        case.query = {**(case.query or {}), "follow": "false"}
    if isinstance(case.body, dict) and case.path.endswith(("/wait", "/cluster/stop")):
        case.body["timeout"] = 0
    if isinstance(case.body, dict) and case.path.endswith("/sites"):
        case.body["host"] = None
        for site in case.body["sites"] if isinstance(case.body.get("sites"), list) else ():
            if isinstance(site, dict):
                site["max_pilots"] = 0
    if case.path.endswith("/attachment"):
        case.path_parameters = {"job": KNOWN["job"]}
    if case.path.endswith("/check"):
        case.path_parameters = {"site": "no such site"}
