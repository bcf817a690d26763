"""Tools from programs: arguments as JSON on stdin, the result on stdout, and no shell."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES, in_mib
from relaycli.core.plumbing.process import OutputLimitError, run_process
from relaycli.core.types import JsonSchema
from relaycli.engine.tools.base import DiscoverableTool, ToolError, active_redactor
from relaycli.engine.tools.version import command_version

_LAST_LINES_SHOWN = 20


def command_tool(
    name: str,
    command: Sequence[str],
    *,
    description: str | None = None,
    input_schema: JsonSchema | None = None,
    cwd: str | Path | None = None,
) -> DiscoverableTool:
    """Make a tool that runs `command`, with its arguments as JSON on stdin.

    Output that is a JSON object or array is passed on as one, and any other as text.
    """

    async def execute(arguments: JsonObject) -> Any:
        try:
            done = await run_process(command, stdin=json_bytes(arguments) + b"\n", cwd=cwd)
        except OSError as error:
            raise ToolError(f"Cannot run {command[0]}: {error.strerror}") from None
        except OutputLimitError:
            limit = in_mib(MAX_PROCESS_OUTPUT_BYTES)
            raise ToolError(f"The output is past the limit of {limit}") from None
        if done.exit_code:
            output = active_redactor.get().text(done.stderr.strip() or done.stdout)
            last_lines = output.splitlines()[-_LAST_LINES_SHOWN:]
            raise ToolError("\n".join([f"Exit code {done.exit_code}", *last_lines]))
        return _structured_or_text(done.stdout.removesuffix("\n"))

    return DiscoverableTool(
        name=name,
        description=description,
        input_schema=input_schema or {"type": "object", "properties": {}},
        execute=execute,
        origin=repr([*map(str, command), str(Path(cwd or "").resolve())]),
        version=command_version(command, cwd),
    )


def _structured_or_text(output: str) -> Any:
    try:
        value = parse_json(output)
    except ValueError:
        return output
    return value if isinstance(value, dict | list) else output
