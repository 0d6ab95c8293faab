"""What both the current Python SDK and the older one can do."""

import asyncio
import os

import pytest
from conftest import fetch, until
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)


def test_a_command_has_its_user_folder_and_variables(sandbox):
    said = sandbox.commands.run('echo "$(whoami) $PWD $GREETING $OWN"; echo é >&2', envs={"OWN": "1"})
    assert (said.stdout, said.stderr) == ("user /home/user $(hello) $$ 1\n", "é\n")
    assert sandbox.commands.run("whoami; pwd", user="root", cwd="/tmp").stdout == "root\n/tmp\n"
    with pytest.raises(CommandExitException) as failed:
        sandbox.commands.run("exit 3")
    assert failed.value.exit_code == 3


def test_a_timeout_ends_all_that_the_command_started(sandbox):
    with pytest.raises(TimeoutException):
        sandbox.commands.run("setsid sleep 777 & sleep 777", timeout=1)
    until(lambda: sandbox.commands.run("pgrep -fx 'sleep 777' || true").stdout == "")


def test_a_command_in_the_background_is_listed_fed_and_killed(sandbox):
    reader = sandbox.commands.run("read line; echo got $line", background=True, stdin=True)
    sleeper = sandbox.commands.run("sleep 1000", background=True)
    assert {reader.pid, sleeper.pid} <= {process.pid for process in sandbox.commands.list()}
    sandbox.commands.send_stdin(reader.pid, "this\n")
    assert reader.wait().stdout == "got this\n"
    assert [sandbox.commands.kill(sleeper.pid), sandbox.commands.kill(999_999)] == [True, False]


def test_output_is_kept_while_no_client_is_attached(sandbox):
    script = "until [ -e go ]; do sleep 0.05; done; echo unheard; touch said; read line; echo heard"
    command = sandbox.commands.run(script, background=True, stdin=True)
    command.disconnect()
    sandbox.files.write("go", "")
    until(lambda: sandbox.files.exists("said"))
    again = sandbox.commands.connect(command.pid)
    sandbox.commands.send_stdin(command.pid, "\n")
    assert again.wait().stdout == "unheard\nheard\n"


def test_a_terminal_has_its_size(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    shown = []
    terminal.wait(on_pty=shown.append)
    assert b"30 100" in b"".join(shown)


def test_files_are_written_listed_moved_and_watched(sandbox):
    data = os.urandom(3 << 20)
    assert [sandbox.files.make_dir("tree"), sandbox.files.make_dir("tree")] == [True, False]
    watch = sandbox.files.watch_dir("tree")
    assert sandbox.files.write("tree/a &%é", data).path == "/home/user/tree/a &%é"
    until(lambda: any(event.name == "a &%é" for event in watch.get_new_events()))
    sandbox.files.rename("tree/a &%é", "tree/deep/b")
    assert sandbox.files.read("tree/deep/b", format="bytes") == data
    assert [(entry.name, entry.owner) for entry in sandbox.files.list("tree", depth=2)] == [("deep", "user"), ("b", "user")]
    sandbox.files.remove("tree")
    with pytest.raises(NotFoundException):
        sandbox.files.read("tree/deep/b")


def test_a_signed_url_opens_one_file_for_a_while(sandbox):
    assert fetch(sandbox.upload_url("signed"), "--form", "file=text;filename=signed")[0] == 200
    url = sandbox.download_url("signed", use_signature_expiration=600)
    assert fetch(url) == (200, "text")
    assert fetch(url.replace("path=signed", "path=.bashrc"))[0] == 401
    assert fetch(sandbox.download_url("signed", use_signature_expiration=-5))[0] == 401


def test_a_sandbox_is_found_paused_resumed_and_killed():
    made = Sandbox.create(metadata={"owner": "a=b&c"})
    made.files.write("kept", "yes")
    made.pause()
    query = SandboxQuery(metadata={"owner": "a=b&c"})
    assert [(found.sandbox_id, found.state) for found in Sandbox.list(query).next_items()] == [
        (made.sandbox_id, SandboxState.PAUSED)
    ]
    assert not made.is_running()
    assert Sandbox.connect(made.sandbox_id).files.read("kept") == "yes"
    assert [made.kill(), made.kill(), made.is_running()] == [True, False, False]
    with pytest.raises(NotFoundException):
        Sandbox.connect(made.sandbox_id)


def test_a_sandbox_ends_at_its_timeout():
    made = Sandbox.create()
    made.set_timeout(1)
    until(lambda: not made.is_running())


def test_the_asynchronous_client_runs_many_commands_at_once():
    async def main():
        async with await AsyncSandbox.create() as made:
            return await asyncio.gather(*(made.commands.run(f"echo {number}") for number in range(20)))

    assert [int(said.stdout) for said in asyncio.run(main())] == list(range(20))


def test_a_bad_key_is_refused():
    real = os.environ["E2B_API_KEY"]
    for key in ["e2b_" + "0" * 40, real[:-20] + "41" * 10]:
        with pytest.raises(AuthenticationException):
            Sandbox.create(api_key=key)
