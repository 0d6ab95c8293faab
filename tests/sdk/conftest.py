"""tests/e2e/sdk.rs starts a cluster for each file here, and sets the variables of `hearth e2b env`."""

import os
import subprocess
import time

import pytest


def hearth(*arguments):
    return run(os.environ["HEARTH_BINARY"], *arguments)


def run(*command, text_in=None):
    done = subprocess.run(command, input=text_in, check=False, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def until(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline, "it has not happened in a minute"
        time.sleep(0.05)
    return found


def fetch(url, *options):
    """The status and the body. curl knows that names under localhost are this computer."""
    body, status = run("curl", "--silent", "--write-out", "\n%{http_code}", *options, url).rsplit("\n", 1)
    return int(status), body


@pytest.fixture(scope="module")
def sandbox():
    from e2b import Sandbox

    with Sandbox.create(envs={"GREETING": "$(hello) $$"}) as made:
        yield made
