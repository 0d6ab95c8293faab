"""The JSON lines that the SDKs read, and how a kernel's messages become them."""

import re
import time
from typing import Any

from .kernel import Message
from .languages import Language

Line = dict[str, Any]

# The field of a result for each media type. Other types go into `extra`.
FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/vnd.hearth.data+json": "data",
    "application/vnd.hearth.chart+json": "chart",
}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def from_message(message: Message, language: Language) -> list[Line]:
    content = message.content
    match message.kind:
        case "stream":
            return [stream(content["name"], piece) for piece in _pieces(content["text"], language)]
        case "display_data" | "execute_result" if content["data"]:
            return [_result(content["data"], is_main=message.kind == "execute_result")]
        case "error":
            traceback = "\n".join(content["traceback"])
            return [error(content["ename"], content["evalue"], COLOUR.sub("", traceback))]
        case _:
            return []


def stream(name: str, text: str) -> Line:
    return {"type": name, "text": text, "timestamp": time.time_ns()}


def error(name: str, value: str, traceback: str) -> Line:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def count(executions: int) -> Line:
    return {"type": "number_of_executions", "execution_count": executions}


def _pieces(text: str, language: Language) -> list[str]:
    if language.sends_newline_apart and len(text) > 1 and text.endswith("\n"):
        return [text[:-1], "\n"]
    return [text]


def _result(formats: dict[str, Any], *, is_main: bool) -> Line:
    line: Line = {"type": "result", "is_main_result": is_main}
    for media_type, value in formats.items():
        if media_type in FIELDS:
            line[FIELDS[media_type]] = value
        else:
            extra = line.setdefault("extra", {})
            extra[media_type] = value
    if isinstance(line.get("text"), str):
        line["text"] = _unquote(COLOUR.sub("", line["text"]))
    return line


def _unquote(text: str) -> str:
    """Kernels show a string in quotes, and the SDKs' users expect it without."""
    if len(text) >= 2 and text[0] in "'\"" and text[-1] == text[0]:
        return text[1:-1]
    return text
