"""From the tool names that a user gives to tools that are ready to run."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from relaycli.config.builtin import BUILT_IN_TOOL_NAMES
from relaycli.config.model import Config
from relaycli.config.schema import McpServerSettings, ToolSettings
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, suggest
from relaycli.core.extras import require_extra
from relaycli.core.types import ModelTool
from relaycli.engine.credentials import Credentials
from relaycli.engine.session_options import ToolLike
from relaycli.engine.tools.base import DiscoverableTool
from relaycli.engine.tools.version import ToolVersion

if TYPE_CHECKING:
    from relaycli.store.cassette import Cassette

_Settings = ToolSettings | McpServerSettings | None
"""`None` for a built-in tool."""


def tool_names(config: Config) -> list[str]:
    """List the tools and MCP servers that can be named, the built-in tools included."""
    return list(dict.fromkeys([*config.tools, *config.mcp_servers, *BUILT_IN_TOOL_NAMES]))


def require_tools(names: Iterable[str], config: Config) -> None:
    """Raise `UsageError` for the first name that is not a tool or an MCP server."""
    known = tool_names(config)
    if unknown := next((name for name in names if name not in known), None):
        raise UsageError(f"There is no tool '{unknown}'. {suggest(unknown, known)}")


def require_no_approval(tools: Iterable[str | ToolLike], config: Config) -> None:
    """For a run in which nobody can be asked: raise `UsageError` if a tool needs approval."""
    for tool in tools:
        if isinstance(tool, str):
            settings = config.tools.get(tool) or config.mcp_servers.get(tool)
            if settings and settings.approval == "ask":
                raise _nobody_to_ask(tool, ", or give it `approval: auto`.")
        elif isinstance(tool, DiscoverableTool) and tool.needs_approval:
            raise _nobody_to_ask(tool.name, ".")


def _nobody_to_ask(name: str, ending: str) -> UsageError:
    cause = f"The tool '{name}' needs approval, and nobody can be asked. "
    return UsageError(advised(cause, Advice.ALLOW_TOOLS, ending))


@asynccontextmanager
async def open_tools(
    names: Iterable[str],
    config: Config,
    cassette: "Cassette | None",
    credentials: Credentials | None = None,
) -> AsyncIterator[list[DiscoverableTool]]:
    """The named tools, with their servers running. Under replay, no user's code is started."""
    names = list(dict.fromkeys(names))
    require_tools(names, config)
    async with AsyncExitStack() as servers:
        offered: dict[str, list[DiscoverableTool]] = {}
        for name in names:
            settings = config.tools.get(name) or config.mcp_servers.get(name)
            load = partial(_load, name, settings, servers, credentials or Credentials({}))
            tools = await _load_or_replay(name, settings, load, cassette)
            offered[name] = [_configured(tool, settings) for tool in tools]
        yield _with_unique_names(offered, config) if offered else []


def _with_unique_names(
    offered: dict[str, list[DiscoverableTool]], config: Config
) -> list[DiscoverableTool]:
    """Apply each MCP server's `only` and `prefix`. Where names still clash, its own name is one."""
    from relaycli.engine.tools.mcp import portable_name, selected

    servers = {
        n: s for n, s in config.mcp_servers.items() if n in offered and n not in config.tools
    }
    for name, server in servers.items():
        offered[name] = selected(offered[name], name, server.prefix, server.only)
    counts = Counter(tool.name for tools in offered.values() for tool in tools)
    return [
        replace(tool, name=portable_name(f"{source}_{tool.name}"))
        if source in servers and counts[tool.name] > 1
        else tool
        for source, tools in offered.items()
        for tool in tools
    ]


async def _load_or_replay(
    name: str,
    settings: _Settings,
    load: Callable[[], Awaitable[list[DiscoverableTool]]],
    cassette: "Cassette | None",
) -> list[DiscoverableTool]:
    from relaycli.store.tool_runs import record_catalog, recorded_catalog

    # A command's declaration is in the profiles file, so it need not be recorded.
    is_command = isinstance(settings, ToolSettings) and settings.command
    if cassette is None or is_command:
        return await load()
    if cassette.mode == "replay":
        return [_declaration_only(declared) for declared in recorded_catalog(cassette, name)]
    tools = await load()
    record_catalog(cassette, name, [tool.declaration for tool in tools])
    return tools


async def _load(
    name: str, settings: _Settings, servers: AsyncExitStack, credentials: Credentials
) -> list[DiscoverableTool]:
    from relaycli.engine.tools.builtin import BUILT_IN_FUNCTIONS
    from relaycli.engine.tools.command import command_tool
    from relaycli.engine.tools.function import file_tool, function_tool

    if settings is None:
        # Reading files again is free, and they may have changed. A new time would change every row.
        origin = name if name == "current_time" else None
        tool = function_tool(BUILT_IN_FUNCTIONS[name])
        return [replace(tool, origin=origin, version=ToolVersion())]
    if isinstance(settings, McpServerSettings):
        require_extra("mcp")
        from relaycli.engine.tools.mcp import mcp_tools

        server = settings.url or settings.command or ()
        started = mcp_tools(
            server,
            cwd=settings.folder,
            environment=settings.environment,
            headers=credentials.headers(settings.headers),
            sse=settings.sse,
        )
        return await servers.enter_async_context(started)
    if settings.python:
        return [file_tool(settings.python, settings.folder, name)]
    return [command_tool(name, settings.command or (), cwd=settings.folder)]


def _configured(tool: DiscoverableTool, settings: _Settings) -> DiscoverableTool:
    if settings is None:
        return tool
    if isinstance(settings, ToolSettings):
        tool = replace(
            tool,
            description=settings.description or tool.description,
            input_schema=settings.input_schema or tool.input_schema,
        )
    return replace(
        tool,
        keywords=settings.keywords,
        needs_approval=settings.approval == "ask",
        timeout_ms=settings.timeout_ms,
    )


def _declaration_only(declared: ModelTool) -> DiscoverableTool:
    async def execute(_: Any) -> NoReturn:
        raise AssertionError("a replay runs no tool")

    return DiscoverableTool(
        name=declared.name,
        description=declared.description,
        input_schema=declared.input_schema,
        execute=execute,
    )
