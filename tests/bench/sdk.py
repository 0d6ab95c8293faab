"""Times E2B's Python SDK against `hearth run` and the guest API. Its argument is Hearth's data folder."""

import asyncio
import http.client
import json
import os
import ssl
import statistics
import subprocess
import sys
import time
import uuid
from pathlib import Path

from e2b import AsyncSandbox, Sandbox

DATA = Path(sys.argv[1])
WARM_UP = 5
AT_ONCE = 200


def compare(what, rounds, **ways):
    """The ways take turns, so that they meet the same noise. Each gives its own time."""
    times = {name: [] for name in ways}
    for _ in range(WARM_UP + rounds):
        for name, way in ways.items():
            times[name].append(way() * 1000)
    for name, taken in times.items():
        first, median, third = statistics.quantiles(taken[WARM_UP:])
        print(f"{what}, {name}: median {median:.1f} ms, quartiles {first:.1f} and {third:.1f}, of {rounds}")


def create_with_sdk():
    start = time.perf_counter()
    with Sandbox.create() as sandbox:
        assert sandbox.commands.run("echo hi").stdout == "hi\n"
        return time.perf_counter() - start


def create_with_hearth_run():
    start = time.perf_counter()
    command = [os.environ["HEARTH_BINARY"], "run", "--", "bash", "-l", "-c", "echo hi"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"hi\n"
        return time.perf_counter() - start


def round_trips(sandbox):
    context = ssl.create_default_context(cafile=DATA / "pki/ca.crt")
    connection = http.client.HTTPSConnection("127.0.0.1", 7443, context=context)
    headers = {"Authorization": f"Bearer {(DATA / 'admin.token').read_text().strip()}"}
    execs = f"/apis/hearth.dev/v1/namespaces/default/machines/{sandbox.sandbox_id}/guest/v1/exec"

    def ask(method, path, body=None):
        connection.request(method, f"{execs}/{path}", body, headers)
        return connection.getresponse().read()

    def with_guest_api():
        start = time.perf_counter()
        name = uuid.uuid4().hex
        command = ["/bin/bash", "-l", "-c", "echo hi"]
        ask("POST", "start", json.dumps({"exec_id": name, "command": command, "user": "user", "login": True}).encode())
        assert b'"exit_code":0' in ask("GET", f"{name}/stream")
        return time.perf_counter() - start

    def with_sdk():
        start = time.perf_counter()
        assert sandbox.commands.run("echo hi").stdout == "hi\n"
        return time.perf_counter() - start

    compare("a command's round trip", 300, sdk=with_sdk, guest_api=with_guest_api)


async def many():
    async def one():
        sandbox = await AsyncSandbox.create(memory_mb=128)
        assert (await sandbox.commands.run("echo hi")).stdout == "hi\n"
        return sandbox

    for _ in range(3):
        start = time.perf_counter()
        sandboxes = await asyncio.gather(*(one() for _ in range(AT_ONCE)))
        print(f"{AT_ONCE} at once, until each has printed: {time.perf_counter() - start:.2f} s")
        await asyncio.gather(*(sandbox.kill() for sandbox in sandboxes))
        wait = ["kubectl", "wait", "machines", "--all", "--for", "delete", "--timeout", "5m"]
        await asyncio.to_thread(subprocess.run, wait, check=False, capture_output=True)


compare("create to first output", 40, sdk=create_with_sdk, hearth_run=create_with_hearth_run)
with Sandbox.create() as made:
    round_trips(made)
asyncio.run(many())
