"""`hearth mcp`, with the official Python client."""

import asyncio
import json
import os
import re
import subprocess

import httpx2
from conftest import fetch, hearth, until
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

HEARTH = os.environ["HEARTH_BINARY"]


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        return result.content[0].text


def name_in(text):
    return re.search(r": ([a-z0-9-]+)", text)[1]


async def work(call):
    box = name_in(await call("create_sandbox", memory="256Mi"))
    await call("write_file", sandbox=box, path="/srv/index.html", content="héllo")
    assert await call("run_command", sandbox=box, command="cat index.html", cwd="/srv") == "héllo\n[exit code 0]"
    assert await call("read_file", sandbox=box, path="/srv") == "index.html\t6 bytes\n"
    assert "timeout" in await call("run_command", fails=True, sandbox=box, command="sleep 99", timeout_seconds=1)

    long = await call("run_command", sandbox=box, command="seq 500000 | tee /tmp/long")
    assert long.startswith("1\n2\n") and long.endswith("500000\n[exit code 0]") and len(long) < 31_000
    assert "3358895 bytes are left out" in long
    assert (await call("read_file", sandbox=box, path="/tmp/long", offset=3_388_888)).startswith("500000\n")

    server = await call("run_command", sandbox=box, command="python3 -m http.server 3000", cwd="/srv", background=True)
    link = (await call("preview_url", sandbox=box, port=3000)).split()[0]
    until(lambda: fetch(link) == (200, "héllo"))
    assert fetch(link.split("?")[0])[0] == 401
    command = re.search(r"command_id (\S+)\]", server)[1]
    assert "GET /" in await call("check_command", fails=True, sandbox=box, command_id=command, kill=True, wait_seconds=60)

    snapshot = name_in(await call("snapshot_sandbox", sandbox=box))
    copies = [name_in(await call("fork_sandbox", sandbox=box)), name_in(await call("create_sandbox", snapshot=snapshot))]
    for name in [box, *copies]:
        assert await call("read_file", sandbox=name, path="/srv/index.html") == "héllo"
        await call("delete_sandbox", sandbox=name)
    assert await call("list_sandboxes") == "There are no sandboxes."


def test_a_model_works_over_stdio_and_reaches_only_its_own_sandboxes():
    async def main():
        async with Client(StdioServerParameters(command=HEARTH, args=["mcp"], env=dict(os.environ))) as client:
            call = Tools(client)
            assert all(tool.description for tool in (await client.list_tools()).tools)
            await work(call)
            assert "no sandbox" in await call("run_command", fails=True, sandbox="other", command="true")
            assert "no sandbox" in await call("delete_sandbox", fails=True, sandbox="other")

    hearth("run", "--keep", "--name", "other")
    asyncio.run(main())


def test_http_needs_the_token():
    async def main(url, token):
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            call = Tools(client)
            box = name_in(await call("create_sandbox"))
            assert await call("run_command", sandbox=box, command="echo hi") == "hi\n[exit code 0]"
            await call("delete_sandbox", sandbox=box)

    with subprocess.Popen([HEARTH, "--json", "mcp", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE) as server:
        try:
            ready = json.loads(server.stdout.readline())
            assert fetch(ready["url"], "--header", "Authorization: Bearer wrong", "--data", "{}")[0] == 401
            asyncio.run(main(ready["url"], ready["token"]))
        finally:
            server.terminate()
