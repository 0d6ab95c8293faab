"""The languages: how each one's kernel is started and interrupted, and the code that sets variables in it."""

import json
import math
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

PROGRAMS = Path(sys.prefix, "bin")
LIBRARIES = Path(sysconfig.get_path("purelib"))
JAVA_KERNEL = Path(sys.prefix, "share/jupyter/kernels/java/jjava.jar")


class NoSuchLanguage(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class Language:
    name: str
    # The language is installed if this exists.
    marker: Path
    # The path of the connection file is appended.
    command: tuple[str, ...]
    transport: Literal["ipc", "tcp"]
    interrupt: Literal["signal", "message"]
    # How long a kernel may ignore interrupts before it is killed.
    interrupt_patience_seconds: float = 5
    # The sandbox's own variables win over these.
    environment: dict[str, str] = field(default_factory=dict)
    # Whether the SDKs' users expect a printed line and its newline as two outputs.
    sends_newline_apart: bool = False
    # For a kernel that may say it is idle before its output is out: code that publishes `end_of_output` behind that output.
    end_of_output: str = ""
    # Code that runs once in a new kernel.
    prelude: str = ""
    # Makes code that sets variables, and remembers their old values for `restore_variables`.
    set_variables: Callable[[dict[str, str]], str]
    restore_variables: str


def _set_in_python(variables: dict[str, str]) -> str:
    return f"__import__('hearth_interpreter.ipython').ipython.variables.override({variables!r})"


def _set_in_bash(variables: dict[str, str]) -> str:
    names = " ".join(_bash_string(name) for name in variables)
    assignments = " ".join(_bash_string(f"{name}={value}") for name, value in variables.items())
    return f"__hearth_names=({names}); __hearth_saved=$(declare -p -- {names} 2>/dev/null); export -- {assignments}"


def _bash_string(text: str) -> str:
    """Escapes every byte, since the kernel types code into a terminal, where some are commands."""
    escaped = "".join(f"\\x{byte:02x}" for byte in text.encode())
    return f"$'{escaped}'"


def _set_in_javascript(variables: dict[str, str]) -> str:
    return f"""
        globalThis.__hearthSaved = {json.dumps(list(variables))}.map((name) => [name, Deno.env.get(name)]);
        {json.dumps(list(variables.items()))}.forEach(([name, value]) => Deno.env.set(name, value));
    """


def _set_in_r(variables: dict[str, str]) -> str:
    names = ", ".join(json.dumps(name, ensure_ascii=False) for name in variables)
    values = ", ".join(json.dumps(value, ensure_ascii=False) for value in variables.values())
    return f"""
        options(hearth.saved = Sys.getenv(c({names}), unset = NA, names = TRUE))
        do.call(Sys.setenv, stats::setNames(list({values}), c({names})))
    """


def _set_in_java(variables: dict[str, str]) -> str:
    statements = []
    for name, value in variables.items():
        statements.append(
            f"__hearthSaved.put({json.dumps(name)}, System.setProperty({json.dumps(name)}, {json.dumps(value)}));"
        )
    return "{" + "\n".join(statements) + "}"


PYTHON = Language(
    name="python",
    marker=LIBRARIES / "ipykernel",
    command=(
        sys.executable,
        "-m",
        "ipykernel_launcher",
        "--IPKernelApp.extra_extensions=hearth_interpreter.ipython",
        "--HistoryManager.enabled=False",
        "-f",
    ),
    transport="ipc",
    interrupt="signal",
    # A long call into C sees the interrupt only when it returns, and the state is worth the wait.
    interrupt_patience_seconds=math.inf,
    set_variables=_set_in_python,
    restore_variables="__import__('hearth_interpreter.ipython').ipython.variables.restore()",
)

BASH = Language(
    name="bash",
    marker=LIBRARIES / "bash_kernel",
    command=(sys.executable, "-P", "-m", "hearth_interpreter.bash", "-f"),
    transport="ipc",
    interrupt="signal",
    environment={"TERM": "dumb"},
    # As in a script, a tab and an exclamation mark stand for themselves.
    prelude="bind 'set disable-completion on'; set +o histexpand +o history",
    set_variables=_set_in_bash,
    restore_variables='unset -v -- "${__hearth_names[@]}"; eval "$__hearth_saved"; unset __hearth_names __hearth_saved',
)

JAVASCRIPT = Language(
    name="javascript",
    marker=PROGRAMS / "deno",
    command=(str(PROGRAMS / "deno"), "jupyter", "--kernel", "--conn"),
    transport="tcp",
    interrupt="message",
    environment={"DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"},
    end_of_output="globalThis.Deno.jupyter.broadcast('end_of_output', {})",
    prelude="""
        // Code that was written for Node expects `require`, and that what it writes is output.
        globalThis.require = (await import("node:module")).createRequire(Deno.cwd() + "/");
        for (const name of ["stdout", "stderr"]) {
            process[name].write = (chunk, ...rest) => {
                const text = typeof chunk === "string" ? chunk : new TextDecoder().decode(chunk);
                if (text) Deno.jupyter.broadcast("stream", { name, text });
                rest.filter((item) => typeof item === "function").forEach((done) => queueMicrotask(done));
                return true;
            };
        }
        // An error in the background would otherwise fail whichever code runs next.
        for (const kind of ["error", "unhandledrejection"]) {
            addEventListener(kind, (event) => {
                event.preventDefault();
                console.error("Uncaught", event.error ?? event.reason);
            });
        }
    """,
    set_variables=_set_in_javascript,
    restore_variables="__hearthSaved.forEach(([name, old]) => old === undefined ? Deno.env.delete(name) : Deno.env.set(name, old));",
)

TYPESCRIPT = replace(JAVASCRIPT, name="typescript")

R = Language(
    name="r",
    marker=Path("/usr/lib/R/site-library/IRkernel"),
    command=("R", "--no-echo", "-e", "IRkernel::main()", "--args"),
    transport="tcp",
    interrupt="signal",
    set_variables=_set_in_r,
    restore_variables="""
        local({
            saved <- getOption("hearth.saved")
            Sys.unsetenv(names(saved))
            saved <- saved[!is.na(saved)]
            if (length(saved) > 0) do.call(Sys.setenv, as.list(saved))
        })
    """,
)

# A JVM cannot change its environment, so variables are system properties.
JAVA = Language(
    name="java",
    marker=JAVA_KERNEL,
    command=("java", "--add-opens", "jdk.jshell/jdk.jshell=ALL-UNNAMED", "-jar", str(JAVA_KERNEL)),
    transport="tcp",
    interrupt="message",
    sends_newline_apart=True,
    prelude="""
        var __hearthSaved = new java.util.HashMap<String, String>();
        System.getenv().forEach(System.getProperties()::putIfAbsent);
    """,
    set_variables=_set_in_java,
    restore_variables="""{
        __hearthSaved.forEach((name, old) -> { if (old == null) System.clearProperty(name); else System.setProperty(name, old); });
        __hearthSaved.clear();
    }""",
)

ALIASES = {"js": "javascript", "ts": "typescript"}


def installed() -> list[Language]:
    return [language for language in (PYTHON, JAVASCRIPT, TYPESCRIPT, BASH, R, JAVA) if language.marker.exists()]


def find(name: str) -> Language:
    wanted = name.strip().lower()
    wanted = ALIASES.get(wanted, wanted)
    languages = installed()
    for language in languages:
        if language.name == wanted:
            return language
    names = ", ".join(language.name for language in languages)
    raise NoSuchLanguage(f"this template has no kernel for {name!r}; it has {names}")
