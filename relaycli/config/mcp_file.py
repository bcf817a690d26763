"""The MCP servers of another program's file: an `.mcp.json`, or Claude Desktop's settings."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from relaycli.config.builtin import BUILT_IN_TOOL_NAMES
from relaycli.config.model import Config
from relaycli.config.schema import McpServerSettings
from relaycli.core.errors import UsageError
from relaycli.core.inputs import read_file
from relaycli.core.json_model import faults_of
from relaycli.core.plumbing.jsontext import JsonObject, as_text, parse_json
from relaycli.core.plumbing.limits import MAX_CONFIG_BYTES

_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}:]+(?::(?!-)[^}]*)?)(?::-(?P<default>[^}]*))?\}")
_KINDS = {"command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict}
_KIND_NAMES = {str: "text", list: "a list", dict: "an object"}


def with_mcp_files(
    config: Config, files: Iterable[str | os.PathLike[str]], environment: Mapping[str, str] | None
) -> tuple[Config, list[str]]:
    """Add the files' servers to `config`, and return their names too. Raises `UsageError`.

    With no `environment`, as in a replay that starts nothing, `${NAME}` is left as it is.
    """
    servers, names = dict(config.mcp_servers), []
    for path in dict.fromkeys(map(Path, files)):
        for name, server in _read_servers(path, environment).items():
            while name in (*servers, *config.tools, *BUILT_IN_TOOL_NAMES):
                name += "_mcp"
            servers[name] = server
            names.append(name)
    return config._replace(mcp_servers=servers), names


def _read_servers(
    path: Path, environment: Mapping[str, str] | None
) -> dict[str, McpServerSettings]:
    text = read_file(path, limit=MAX_CONFIG_BYTES)
    try:
        document = parse_json(text)
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            pass
        case _:
            raise UsageError(f'{path} has no "mcpServers"')
    servers = {}
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise ValueError("this must be an object")
            if not entry.get("disabled"):
                servers[name] = _server(entry, path.absolute().parent, environment)
        except ValidationError as error:
            faults = "\n".join(faults_of(error, name)).replace("Value error, ", "")
            raise UsageError(f"{path}: {faults}") from None
        except ValueError as error:
            raise UsageError(f"{path}: {name}: {error}") from None
    if not servers:
        raise UsageError(f"{path} names no MCP server that is switched on")
    return servers


def _server(
    entry: JsonObject, folder: Path, environment: Mapping[str, str] | None
) -> McpServerSettings:
    given: dict[str, Any] = {}
    for key, kind in _KINDS.items():
        value = entry.get(key) or kind()
        if not isinstance(value, kind):
            raise ValueError(f'"{key}" must be {_KIND_NAMES[kind]}')
        given[key] = _expanded(value, environment)
    fields = {"url": given["url"] or None, "environment": given["env"], "headers": given["headers"]}
    if given["command"]:
        fields["command"] = [given["command"], *given["args"]]
    if entry.get("type") == "sse":
        fields["sse"] = True
    return McpServerSettings.model_validate(fields, context=folder / given["cwd"])


def _expanded(value: object, environment: Mapping[str, str] | None) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}`, in a text or in each text of a list or object."""
    if isinstance(value, list):
        return [_expanded(as_text(item), environment) for item in value]
    if isinstance(value, dict):
        return {key: _expanded(as_text(item), environment) for key, item in value.items()}

    def look_up(variable: re.Match[str]) -> str:
        found = (environment or {}).get(variable["name"]) or variable["default"]
        if found is not None:
            return found
        if environment is None:
            return variable[0]
        raise ValueError(f"it needs the variable {variable['name']}, which is not set")

    return _VARIABLE.sub(look_up, as_text(value))
