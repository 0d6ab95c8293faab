"""Starts the server, and stops it on SIGTERM. Standard input has the sandbox's variables, as `env -0` prints them."""

import asyncio
import os
import signal
import sys

from aiohttp import web

from .api import Api
from .contexts import Contexts
from .languages import PROGRAMS

PORT = 49999


def kernel_environment(listing: bytes) -> dict[str, str]:
    """The sandbox's variables, but with the server's own user, and with its programs first on PATH."""
    environment = {"LANG": "C.UTF-8", "PATH": os.environ["PATH"]}
    for entry in listing.split(b"\0"):
        name, separator, value = os.fsdecode(entry).partition("=")
        if separator:
            environment[name] = value
    for name in ("HOME", "LOGNAME", "USER"):
        if name in os.environ:
            environment[name] = os.environ[name]
    if not environment["PATH"].startswith(f"{PROGRAMS}:"):
        environment["PATH"] = f"{PROGRAMS}:{environment['PATH']}"
    return environment


async def serve(environment: dict[str, str]) -> None:
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    contexts = Contexts(environment)
    ready = asyncio.Event()
    application = Api(contexts, ready).application()
    # A cancelled handler is how an execution learns that its client has left.
    runner = web.AppRunner(application, handler_cancellation=True, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "0.0.0.0", PORT).start()
        await contexts.default("python").start()
        ready.set()
        await stopping.wait()
    finally:
        await contexts.close()
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(serve(kernel_environment(sys.stdin.buffer.read())))
