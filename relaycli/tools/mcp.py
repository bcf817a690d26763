"""Tools from MCP servers, through the official SDK."""

import re
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from relaycli.core.errors import UsageError
from relaycli.core.redaction import Redactor, secrets_among
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.tasks import ungrouped
from relaycli.plumbing.urls import url_for_display
from relaycli.tools.base import DiscoverableTool, ToolError

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import Tool

_START_SECONDS = 60
_LAST_LINES_SHOWN = 5


@asynccontextmanager
async def mcp_tools(
    server: str | Sequence[str],
    *,
    cwd: str | Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> AsyncIterator[list[DiscoverableTool]]:
    """The tools of the server at a URL, or of one that a command starts, while the block lasts."""
    from mcp import Client, StdioServerParameters, stdio_client

    redactor = Redactor(secrets_among(environment or {}))
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        if isinstance(server, str):
            label, client = url_for_display(server), Client(server)
        else:
            launch = StdioServerParameters(
                command=server[0], args=list(server[1:]), cwd=cwd, env=dict(environment or {})
            )
            label, client = server[0], Client(stdio_client(launch, errlog=log))
        started = False
        try:
            with ungrouped(), anyio.fail_after(_START_SECONDS) as start_up:
                async with client:
                    listed = await _list_tools(client)
                    started, start_up.deadline = True, float("inf")
                    yield [_as_tool(client, tool, redactor) for tool in listed]
        except Exception as error:
            if started:
                raise
            log.seek(0)
            cause = f"The MCP server {label} did not start: {str(error) or 'no answer'}"
            last_lines = log.read().splitlines()[-_LAST_LINES_SHOWN:]
            raise UsageError(redactor.text("\n".join([cause, *last_lines]))) from error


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
        text = redactor.text("\n".join(map(_block_text, result.content)))
        if result.is_error:
            raise ToolError(text)
        return text if result.content else redactor.json(result.structured_content)

    return DiscoverableTool(
        # MCP allows more in a name than the providers do.
        name=re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:64],
        description=listed.description,
        input_schema=listed.input_schema,
        execute=execute,
    )


def _block_text(block: Any) -> str:
    holder = getattr(block, "resource", block)
    return str(getattr(holder, "text", getattr(holder, "uri", f"[{block.type}, not shown]")))
