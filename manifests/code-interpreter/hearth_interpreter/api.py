"""The HTTP routes: reads requests, and streams an execution's lines. It checks no credentials; Hearth's gateway does."""

import asyncio
import json
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from .context import Context, Execution
from .contexts import Contexts, NoSuchContext, NoSuchFolder
from .kernel import KernelGone
from .languages import NoSuchLanguage
from .lines import Line

MAX_REQUEST_BYTES = 64 * 1024 * 1024
KEEPALIVE_SECONDS = 5


class Api:
    def __init__(self, contexts: Contexts, ready: asyncio.Event) -> None:
        self._contexts = contexts
        self._ready = ready

    def application(self) -> web.Application:
        application = web.Application(middlewares=[_statuses], client_max_size=MAX_REQUEST_BYTES)
        application.router.add_get("/health", self._health)
        application.router.add_post("/execute", self._execute)
        application.router.add_get("/contexts", self._list)
        application.router.add_post("/contexts", self._create)
        application.router.add_post("/contexts/{id}/restart", self._restart)
        application.router.add_delete("/contexts/{id}", self._remove)
        return application

    async def _health(self, request: web.Request) -> web.Response:
        """Answers once the Python kernel has started, so that a snapshot of the template has it running."""
        await self._ready.wait()
        return web.json_response("OK")

    async def _execute(self, request: web.Request) -> web.StreamResponse:
        body = await _body(request)
        code = _string(body, "code")
        if code is None:
            raise web.HTTPBadRequest(text="code is required")
        variables = _variables(body)
        context = self._context_for(body)

        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)

        async def send(line: Line) -> None:
            try:
                await response.write(json.dumps(line).encode() + b"\n")
            except ConnectionError:
                execution.abandoned.set()

        execution = Execution(code, variables, send)
        running = context.submit(execution)
        try:
            await asyncio.wait([running], timeout=KEEPALIVE_SECONDS)
            while not running.done():
                # Proxies close a stream that stays silent.
                await send({"type": "keepalive"})
                await asyncio.wait([running], timeout=KEEPALIVE_SECONDS)
        finally:
            execution.abandoned.set()
        running.result()
        await send({"type": "end_of_execution"})
        return response

    def _context_for(self, body: dict[str, Any]) -> Context:
        context_id = _string(body, "context_id")
        language = _string(body, "language")
        if context_id and language:
            raise web.HTTPBadRequest(text="give either context_id or language, not both")
        if context_id:
            return self._contexts.find(context_id)
        return self._contexts.default(language or "python")

    async def _list(self, request: web.Request) -> web.Response:
        return web.json_response([_describe(context) for context in self._contexts.all()])

    async def _create(self, request: web.Request) -> web.Response:
        body = await _body(request)
        language = _string(body, "language")
        cwd = _string(body, "cwd")
        context = await self._contexts.create(language or "python", cwd or ".")
        return web.json_response(_describe(context))

    async def _restart(self, request: web.Request) -> web.Response:
        context = self._contexts.find(request.match_info["id"])
        await context.restart()
        return web.json_response(None)

    async def _remove(self, request: web.Request) -> web.Response:
        await self._contexts.remove(request.match_info["id"])
        return web.json_response(None)


@web.middleware
async def _statuses(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except NoSuchContext as error:
        raise web.HTTPNotFound(text=str(error)) from error
    except (NoSuchFolder, NoSuchLanguage) as error:
        raise web.HTTPBadRequest(text=str(error)) from error
    except KernelGone as error:
        raise web.HTTPInternalServerError(text=str(error)) from error


def _describe(context: Context) -> dict[str, str]:
    return {"id": context.id, "language": context.language.name, "cwd": str(context.cwd)}


async def _body(request: web.Request) -> dict[str, Any]:
    try:
        body = json.loads(await request.read() or b"{}")
        # JSON can spell half of a surrogate pair, which no kernel can be sent.
        json.dumps(body, ensure_ascii=False).encode()
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"the body is not JSON in UTF-8: {error}") from error
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="the body must be a JSON object")
    return body


def _string(body: dict[str, Any], field: str) -> str | None:
    value = body.get(field)
    if value is None or isinstance(value, str):
        return value
    raise web.HTTPBadRequest(text=f"{field} must be a string")


def _variables(body: dict[str, Any]) -> dict[str, str]:
    variables = body.get("env_vars") or {}
    if not isinstance(variables, dict):
        raise web.HTTPBadRequest(text="env_vars must be an object")
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            raise web.HTTPBadRequest(text=f"{name!r} cannot be the name of a variable")
        if not isinstance(value, str) or "\0" in value:
            raise web.HTTPBadRequest(text=f"the value of {name} must be a string without NUL")
    return variables
