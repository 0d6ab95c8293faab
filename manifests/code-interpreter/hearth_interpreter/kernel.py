"""One Jupyter kernel: its process, and the sockets to it.

The sockets are files or on loopback, and the process's exit is the only sign of death, with no heartbeat. So a kernel outlives
a pause, a fork and a change of the sandbox's address.
"""

import asyncio
import contextlib
import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import zmq
import zmq.asyncio
from jupyter_client.connect import KernelConnectionInfo, write_connection_file
from jupyter_client.session import Session

from .languages import Language

START_SECONDS = 120
REPLY_SECONDS = 1
MAX_UNREAD_MESSAGES = 100_000
# When memory runs out, a kernel is killed before the server. And no kernel outlives a server that is killed.
LAUNCHER = ("choom", "-n", "500", "--", "setpriv", "--pdeathsig", "KILL", "--")


class KernelGone(Exception):
    """The kernel has ended, or could not start. The message is for the user."""


@dataclass(frozen=True)
class Message:
    kind: str
    content: dict[str, Any]


class Kernel:
    """Takes one request at a time."""

    def __init__(
        self,
        language: Language,
        process: asyncio.subprocess.Process,
        connection: KernelConnectionInfo,
        key: bytes,
        folder: Path,
    ) -> None:
        # Why the kernel ended, once it has.
        self.fate: str | None = None
        self._language = language
        self._process = process
        self._folder = folder
        self._session = Session(key=key, username="hearth")
        self._shell = _connect(zmq.DEALER, connection, connection["shell_port"])
        self._control = _connect(zmq.DEALER, connection, connection["control_port"])
        self._output = _connect(zmq.SUB, connection, connection["iopub_port"])
        self._output.subscribe(b"")
        # The current request, and the one that marks the end of its output.
        self._request_ids: set[str] = set()
        # What the kernel has published about the current request. None says that it has ended.
        self._unread: asyncio.Queue[Message | None] = asyncio.Queue()
        self._dropped = 0
        self._reply: dict[str, Any] = {}
        self._has_replied = asyncio.Event()
        self._supervisor = asyncio.create_task(self._supervise())

    @classmethod
    async def start(cls, language: Language, cwd: Path, environment: dict[str, str]) -> Self:
        folder = Path(tempfile.mkdtemp(prefix="kernel-", dir="/run"))
        key = secrets.token_hex().encode()
        address = str(folder / "socket") if language.transport == "ipc" else "127.0.0.1"
        file, connection = write_connection_file(
            str(folder / "connection.json"), ip=address, transport=language.transport, key=key
        )
        try:
            process = await asyncio.create_subprocess_exec(
                *LAUNCHER,
                *language.command,
                file,
                cwd=cwd,
                env=language.environment | environment | {"PWD": str(cwd)},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            shutil.rmtree(folder)
            raise KernelGone(f"The kernel could not start: {error}") from error
        kernel = cls(language, process, connection, key, folder)
        try:
            async with asyncio.timeout(START_SECONDS):
                await kernel._greet()
                if language.prelude:
                    await kernel.run_silently(language.prelude)
        except BaseException as error:
            kernel.kill("The kernel's start was given up.")
            if isinstance(error, TimeoutError):
                raise KernelGone(f"The kernel did not start within {START_SECONDS} seconds.") from error
            raise
        return kernel

    async def run(self, code: str, *, silent: bool = False) -> AsyncIterator[Message]:
        """Yields what the code publishes, until it has finished."""
        await self._request("execute_request", _execute_request(code, silent=silent))
        if self._language.end_of_output:
            await self._send("execute_request", _execute_request(self._language.end_of_output, silent=True))
        has_failed = False
        while True:
            message = await self._next()
            if self._is_last(message):
                break
            if message.kind == "error":
                has_failed = True
            yield message
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_replied.wait(), REPLY_SECONDS)
        self._request_ids.clear()
        # Some errors are only in the reply, such as Deno's for bad syntax.
        if self._reply.get("status") == "error" and not has_failed:
            yield Message("error", {"ename": "Error", "evalue": "", "traceback": []} | self._reply)
        if self._dropped:
            yield Message(
                "stream",
                {
                    "name": "stderr",
                    "text": f"{self._dropped} outputs were dropped, since the client read too slowly.\n",
                },
            )

    async def run_silently(self, code: str) -> bool:
        """Says whether the code succeeded."""
        kinds = [message.kind async for message in self.run(code, silent=True)]
        return "error" not in kinds

    async def interrupt(self) -> None:
        if self.fate is not None:
            return
        if self._language.interrupt == "signal":
            self._signal(signal.SIGINT)
        else:
            request = self._session.msg("interrupt_request", {})
            await self._control.send_multipart(self._session.serialize(request))

    def kill(self, reason: str) -> None:
        if self.fate is None:
            self.fate = reason
            self._signal(signal.SIGKILL)

    async def wait(self) -> None:
        await asyncio.shield(self._supervisor)

    async def _greet(self) -> None:
        """Asks until an answer is published, since a kernel's output is lost until the subscription has reached it."""
        while True:
            await self._request("kernel_info_request", {})
            await self._has_replied.wait()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await self._next()
                return

    async def _request(self, kind: str, content: dict[str, Any]) -> None:
        if self.fate is not None:
            raise KernelGone(self.fate)
        self._request_ids.clear()
        self._unread = asyncio.Queue()
        self._dropped = 0
        self._reply = {}
        self._has_replied.clear()
        await self._send(kind, content)

    async def _send(self, kind: str, content: dict[str, Any]) -> None:
        request = self._session.msg(kind, content)
        self._request_ids.add(request["header"]["msg_id"])
        await self._shell.send_multipart(self._session.serialize(request))

    def _is_last(self, message: Message) -> bool:
        if self._language.end_of_output:
            return message.kind == "end_of_output"
        return message.kind == "status" and message.content["execution_state"] == "idle"

    async def _next(self) -> Message:
        message = await self._unread.get()
        if message is None:
            raise KernelGone(self.fate)
        return message

    async def _supervise(self) -> None:
        readers = [
            asyncio.create_task(self._read(self._output, self._keep_output)),
            asyncio.create_task(self._read(self._shell, self._keep_reply)),
            asyncio.create_task(self._read(self._control, self._keep_reply)),
        ]
        status = await self._process.wait()
        # This also ends the processes that the kernel started.
        self.kill(_describe_exit(status))
        for reader in readers:
            reader.cancel()
        for socket in (self._shell, self._control, self._output):
            socket.close(linger=0)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._unread.put_nowait(None)
        self._has_replied.set()

    async def _read(self, socket: zmq.asyncio.Socket, keep: Callable[[Message], None]) -> None:
        """Passes on the messages about the current request, and drops the rest."""
        while True:
            frames = await socket.recv_multipart()
            # A message that is malformed must not stop those after it.
            with contextlib.suppress(KeyError, TypeError, ValueError):
                _, parts = self._session.feed_identities(frames)
                received = self._session.deserialize(parts)
                if received["parent_header"]["msg_id"] in self._request_ids:
                    keep(Message(received["msg_type"], received["content"]))
            # Receiving does not yield while messages are waiting.
            await asyncio.sleep(0)

    def _keep_output(self, message: Message) -> None:
        if self._unread.qsize() < MAX_UNREAD_MESSAGES or message.kind not in ("display_data", "stream"):
            self._unread.put_nowait(message)
        else:
            self._dropped += 1

    def _keep_reply(self, message: Message) -> None:
        if not self._has_replied.is_set():
            self._reply = message.content
            self._has_replied.set()

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def _execute_request(code: str, *, silent: bool) -> dict[str, Any]:
    return {
        "code": code,
        "silent": silent,
        "store_history": not silent,
        "user_expressions": {},
        "allow_stdin": False,
        "stop_on_error": False,
    }


def _connect(kind: int, connection: KernelConnectionInfo, port: int) -> zmq.asyncio.Socket:
    socket = zmq.asyncio.Context.instance().socket(kind)
    socket.setsockopt(zmq.RECONNECT_IVL, 10)
    # At a limit here, the kernel would drop any message, also the one that ends an execution.
    socket.setsockopt(zmq.RCVHWM, 0)
    if connection["transport"] == "ipc":
        socket.connect(f"ipc://{connection['ip']}-{port}")
    else:
        socket.connect(f"tcp://{connection['ip']}:{port}")
    return socket


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        cause = "was killed, perhaps for lack of memory"
    elif status < 0:
        cause = f"was ended by signal {-status}"
    else:
        cause = f"exited with status {status}"
    return f"The kernel {cause}, and its state is lost."
