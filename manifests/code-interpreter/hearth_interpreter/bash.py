"""The program of the Bash kernel: bash_kernel, without its pause before each line, and with an error for unfinished code."""

from typing import Any

import pexpect  # type: ignore[import-untyped]
from bash_kernel.kernel import BashKernel
from ipykernel.kernelapp import IPKernelApp


class _Terminal(pexpect.spawn):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The pause is for password prompts, and would add two seconds to the start.
        self.delaybeforesend = None


class _Kernel(BashKernel):  # type: ignore[misc]
    def do_execute(self, code: str, silent: bool, *arguments: Any, **options: Any) -> Any:
        try:
            return super().do_execute(code, silent)
        except ValueError:
            return {"status": "error", "ename": "SyntaxError", "evalue": "unexpected end of the code", "traceback": []}


if __name__ == "__main__":
    pexpect.spawn = _Terminal
    IPKernelApp.launch_instance(kernel_class=_Kernel)
