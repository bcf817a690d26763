"""Tools from MCP servers, through the official SDK."""

import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, cast

import anyio

from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.core.plumbing.tasks import ungrouped
from relaycli.core.plumbing.urls import url_for_display
from relaycli.core.redaction import Redactor, header_secrets, secrets_among
from relaycli.core.system.processes import with_utf8_streams
from relaycli.core.system.programs import startable
from relaycli.engine.tools.base import DiscoverableTool, ToolError
from relaycli.engine.tools.version import ToolVersion, command_version

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import Tool

_START_SECONDS = 60
_LAST_LINES_SHOWN = 5
_MAX_NAME_LENGTH = 64
_TOKEN_LENGTH = 16
_SILENCE = logging.NullHandler()


@asynccontextmanager
async def mcp_tools(
    server: str | Sequence[str],
    *,
    cwd: str | Path | None = None,
    environment: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    prefix: str = "",
    only: Sequence[str] | None = None,
    sse: bool = False,
) -> AsyncIterator[list[DiscoverableTool]]:
    """The tools of the server at a URL, or of one that a command starts, while the block lasts.

    `only` names those to keep, and `prefix` goes before each name. `sse` is for a URL that speaks
    MCP's older transport.
    """
    from mcp import Client, stdio_client

    # The SDK logs a traceback for each line of a banner, which Python prints if nobody listens.
    logging.getLogger("mcp").addHandler(_SILENCE)
    # Nothing says which headers are secret, so every long value is masked.
    secret_names = [name for name, value in (headers or {}).items() if len(value) >= _TOKEN_LENGTH]
    secrets = [*secrets_among(environment or {}), *header_secrets(headers or {}, secret_names)]
    redactor = Redactor(secrets)
    statuses: list[int] = []
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        if isinstance(server, str):
            version = ToolVersion(server)
            streams = _over_sse(server, headers) if sse else _over_http(server, headers, statuses)
            label, client = url_for_display(server), Client(streams)
        else:
            version = command_version(server, cwd)
            version.freeze()
            launch = _launch(server, cwd, environment or {})
            label, client = server[0], Client(stdio_client(launch, errlog=cast(TextIO, log)))
        started = False
        try:
            with ungrouped(), anyio.fail_after(_START_SECONDS) as start_up:
                async with client:
                    listed = await _list_tools(client)
                    started, start_up.deadline = True, float("inf")
                    tools = _with_unique_names(_as_tool(client, tool, redactor) for tool in listed)
                    plain = {k: v for k, v in (environment or {}).items() if v not in secrets}
                    origin = repr([server, str(Path(cwd or "").resolve()), plain])
                    tools = [replace(tool, origin=origin, version=version) for tool in tools]
                    yield selected(tools, label, prefix, only)
        except Exception as error:
            if started:
                raise
            log.seek(0)
            cause = f"The MCP server {label} did not start: {str(error) or 'no answer'}"
            if {401, 403} & set(statuses):
                cause += ". It refused the credentials; give it a token in `headers`."
            last_lines = log.read().splitlines()[-_LAST_LINES_SHOWN:]
            raise UsageError(redactor.text("\n".join([cause, *last_lines]))) from error


def _launch(server: Sequence[str], cwd: str | Path | None, environment: Mapping[str, str]) -> Any:
    from mcp import StdioServerParameters

    try:
        program, *arguments = startable(server, cwd, {**os.environ, **environment})
    except OSError as error:
        raise UsageError(f"The MCP server {server[0]} did not start: {error.strerror}") from None
    variables = dict(with_utf8_streams(environment) or {})
    return StdioServerParameters(command=program, args=arguments, cwd=cwd, env=variables)


@asynccontextmanager
async def _over_http(
    url: str, headers: Mapping[str, str] | None, statuses: list[int]
) -> AsyncIterator[Any]:
    from mcp.client.streamable_http import streamable_http_client

    from relaycli.core.plumbing.http_client import open_client

    async def note_status(response: Any) -> None:
        statuses.append(response.status_code)

    async with open_client(headers) as http:
        http.event_hooks["response"].append(note_status)
        async with streamable_http_client(url, http_client=http) as streams:
            yield streams


def _over_sse(url: str, headers: Mapping[str, str] | None) -> Any:
    from mcp.client.sse import sse_client

    from relaycli.core.plumbing.http_client import open_client

    def client(*_: object, **__: object) -> Any:
        return open_client(headers)

    return sse_client(url, httpx_client_factory=client)


def selected(
    tools: Sequence[DiscoverableTool], server: str, prefix: str, only: Sequence[str] | None
) -> list[DiscoverableTool]:
    """Keep the tools that `only` names, and put `prefix` before their names."""
    names = [tool.name for tool in tools]
    wanted = names if only is None else list(map(portable_name, only))
    if unknown := next((name for name in wanted if name not in names), None):
        raise UsageError(
            f"The MCP server {server} has no tool '{unknown}'. {suggest(unknown, names)}"
        )
    kept = (tool for tool in tools if tool.name in wanted)
    return _with_unique_names(replace(t, name=portable_name(prefix + t.name)) for t in kept)


def portable_name(name: str) -> str:
    """Return a tool name that every provider accepts. MCP allows more."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_MAX_NAME_LENGTH]


def _with_unique_names(tools: Iterable[DiscoverableTool]) -> list[DiscoverableTool]:
    named: dict[str, DiscoverableTool] = {}
    for number, tool in enumerate(tools, 1):
        name, suffix = tool.name, number
        while name in named:
            name = f"{tool.name[: _MAX_NAME_LENGTH - 6]}_{suffix}"
            suffix += 1
        named[name] = replace(tool, name=name)
    return list(named.values())


async def _list_tools(client: "Client") -> "list[Tool]":
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _as_tool(client: "Client", listed: "Tool", redactor: Redactor) -> DiscoverableTool:
    async def execute(arguments: JsonObject) -> Any:
        with ungrouped():
            result = await client.call_tool(listed.name, arguments)
        texts, data = list(map(_block_text, result.content)), result.structured_content
        if texts and data and not _repeats(texts, data):
            texts.append(json_text(data))
        text = redactor.text("\n".join(texts))
        if result.is_error:
            raise ToolError(text)
        return text if texts else redactor.json(data)

    return DiscoverableTool(
        name=portable_name(listed.name),
        description=listed.description,
        input_schema=listed.input_schema,
        execute=execute,
    )


def _repeats(texts: list[str], data: object) -> bool:
    """Whether the text blocks say all that the data does. SDKs wrap a plain value in `result`."""
    value = data["result"] if isinstance(data, dict) and list(data) == ["result"] else data

    def says(text: str, meant: object) -> bool:
        with suppress(ValueError):
            return text == meant or bool(parse_json(text) == meant)
        return False

    if any(says(text, data) or says(text, value) for text in texts):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(says, texts, value))


def _block_text(block: Any) -> str:
    holder = getattr(block, "resource", block)
    return str(getattr(holder, "text", getattr(holder, "uri", f"[{block.type}, not shown]")))
