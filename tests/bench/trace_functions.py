"""Prints each function of its own program that a process runs within some seconds. It is for x86-64.

    trace_functions.py PID SECONDS

Each function gets a breakpoint, which is taken away when it is first hit. The process must start no other meanwhile.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

PEEK_USER, POKE_USER, CONTINUE, SEIZE = 3, 6, 7, 0x4206
TRACE_NEW_THREADS = 0x8
KILL_AT_OUR_END = 0x100000
INSTRUCTION_POINTER = 16 * 8
ALL_THREADS = 0x40000000
BREAKPOINT = b"\xcc"

libc = ctypes.CDLL(None)
libc.ptrace.restype = ctypes.c_long
libc.ptrace.argtypes = [ctypes.c_long] * 4


def functions_of(pid: int) -> dict[int, list[str]]:
    """By address. The linker gives one address to functions that are alike."""
    base = int(Path(f"/proc/{pid}/maps").read_text().split("-")[0], 16)
    listing = subprocess.check_output(["nm", "--defined-only", f"/proc/{pid}/exe"], text=True)
    functions: dict[int, list[str]] = {}
    for line in listing.splitlines():
        address, kind, name = line.split()
        # The rest is in C or assembly, where a symbol need not be code.
        if kind in "tT" and name.startswith(("_ZN", "_R")):
            functions.setdefault(base + int(address, 16), []).append(name)
    return functions


def trace(pid: int, seconds: float) -> None:
    functions = functions_of(pid)
    for thread in os.listdir(f"/proc/{pid}/task"):
        libc.ptrace(SEIZE, int(thread), 0, TRACE_NEW_THREADS | KILL_AT_OUR_END)
    memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
    first_bytes = {address: os.pread(memory, 1, address) for address in functions}
    for address in functions:
        os.pwrite(memory, BREAKPOINT, address)

    end = time.monotonic() + seconds
    while time.monotonic() < end:
        thread, status = os.waitpid(-1, ALL_THREADS | os.WNOHANG)
        if thread == 0:
            time.sleep(0.0002)
        elif os.WIFSTOPPED(status):
            passed_on = os.WSTOPSIG(status)
            if passed_on == signal.SIGTRAP:
                passed_on = 0
                address = libc.ptrace(PEEK_USER, thread, INSTRUCTION_POINTER, 0) - 1
                if address in first_bytes:
                    os.pwrite(memory, first_bytes[address], address)
                    libc.ptrace(POKE_USER, thread, INSTRUCTION_POINTER, address)
                    print(*functions[address], sep="\n")
            libc.ptrace(CONTINUE, thread, 0, passed_on)


trace(int(sys.argv[1]), float(sys.argv[2]))
