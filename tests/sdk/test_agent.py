"""OpenAI's Agents SDK, with a model that follows a script."""

import asyncio

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from conftest import until
from e2b import Sandbox


def test_an_agent_works_in_its_workspace():
    commands = ["sort -n numbers >sorted", "tail -n 1 sorted; exit 3"]
    calls = [[function_call("exec_command", {"cmd": command}, call_id=str(number))] for number, command in enumerate(commands)]
    agent = SandboxAgent(
        name="sorter",
        model=ScriptedModel([*calls, [assistant_message("done")]]),
        default_manifest=Manifest(entries={"numbers": File(content=b"7\n4711\n30\n")}),
        capabilities=[Shell()],
    )
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions("e2b"))
    result = asyncio.run(Runner.run(agent, "Find the largest.", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True)))
    outputs = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    assert "4711" in outputs[1] and "code 3" in outputs[1], outputs
    until(lambda: Sandbox.list().next_items() == [])
