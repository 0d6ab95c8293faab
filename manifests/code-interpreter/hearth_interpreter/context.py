"""One context: a kernel that is started when it is needed, and the executions that take turns in it.

An execution is a task of the context, not of its request. So when a client leaves, the kernel is idle and the execution's
variables are undone before the next turn begins.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import lines
from .kernel import Kernel, KernelGone
from .languages import Language

# A kernel ignores an interrupt that arrives before the code has begun, so interrupts are repeated.
INTERRUPT_INTERVAL_SECONDS = 2
REMOVED = "The context was removed."


@dataclass
class Execution:
    code: str
    variables: dict[str, str]
    send: Callable[[lines.Line], Awaitable[None]]
    # Set when nobody waits for the outcome any more.
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)


class Context:
    def __init__(self, language: Language, cwd: Path, environment: dict[str, str]) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._environment = environment
        self._kernel: Kernel | None = None
        self._count = 0
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    async def start(self) -> None:
        async with self._turn:
            await self._ensure_kernel()

    async def restart(self) -> None:
        """Ends the running execution, if there is one, and forgets all state."""
        await self._stop_kernel("The context was restarted.")
        await self.start()

    async def close(self) -> None:
        self._is_closed = True
        await self._stop_kernel(REMOVED)

    def submit(self, execution: Execution) -> asyncio.Task[None]:
        task = asyncio.create_task(self._take_turn(execution))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _take_turn(self, execution: Execution) -> None:
        async with self._turn:
            if self._kernel is not None and self._kernel.fate is not None:
                await execution.send(lines.stream("stderr", f"{self._kernel.fate} This code runs in a new kernel.\n"))
            try:
                kernel = await self._ensure_kernel()
                await self._run_with_variables(kernel, execution)
            except KernelGone as error:
                await execution.send(lines.error("KernelDied", str(error), ""))
                # If nobody heard of the death, the next execution tells of it.
                if not execution.abandoned.is_set():
                    self._kernel = None

    async def _run_with_variables(self, kernel: Kernel, execution: Execution) -> None:
        if not execution.variables:
            await self._run(kernel, execution)
            return
        is_set = await kernel.run_silently(self.language.set_variables(execution.variables))
        if is_set:
            await self._run(kernel, execution)
        else:
            await execution.send(
                lines.error("InvalidVariables", f"The {self.language.name} kernel refused the variables.", "")
            )
        await kernel.run_silently(self.language.restore_variables)

    async def _run(self, kernel: Kernel, execution: Execution) -> None:
        if execution.abandoned.is_set():
            return
        # Counted here, since some kernels also count the code that sets variables.
        self._count += 1
        await execution.send(lines.count(self._count))
        interrupter = asyncio.create_task(self._interrupt_when_abandoned(kernel, execution))
        try:
            async for message in kernel.run(execution.code):
                for line in lines.from_message(message, self.language):
                    await execution.send(line)
        finally:
            interrupter.cancel()

    async def _interrupt_when_abandoned(self, kernel: Kernel, execution: Execution) -> None:
        await execution.abandoned.wait()
        deadline = time.monotonic() + self.language.interrupt_patience_seconds
        while time.monotonic() < deadline:
            await kernel.interrupt()
            await asyncio.sleep(INTERRUPT_INTERVAL_SECONDS)
        kernel.kill("The kernel was killed, because it ignored an interrupt.")

    async def _ensure_kernel(self) -> Kernel:
        if self._is_closed:
            raise KernelGone(REMOVED)
        if self._kernel is not None and self._kernel.fate is None:
            return self._kernel
        kernel = await Kernel.start(self.language, self.cwd, self._environment)
        self._kernel = kernel
        self._count = 0
        # The context may have been closed while the kernel started.
        if self._is_closed:
            kernel.kill(REMOVED)
        return kernel

    async def _stop_kernel(self, reason: str) -> None:
        kernel = self._kernel
        self._kernel = None
        if kernel is not None:
            kernel.kill(reason)
            await kernel.wait()
