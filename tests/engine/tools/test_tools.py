import datetime
import socket
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from relaycli import ToolError, command_tool, function_tool, mcp_tools
from relaycli.engine.tools.builtin import current_time, list_files, read_file, search_files
from relaycli.engine.tools.mcp import selected
from tests.support.command import ROOT, free_port, wait_until


class Place(BaseModel):
    title: str


def book(
    place: Place,
    day: Annotated[datetime.date, Field(description="When.")],
    schema: Literal["a", "b"] = "a",
) -> str:
    """Book a place."""
    return f"{place.title} {day.year} {schema}"


async def test_a_function_gives_its_schema_and_gets_typed_arguments(snapshot):
    tool = function_tool(book)
    assert tool.declaration.to_json() == snapshot
    assert await tool.execute({"place": {"title": "Oslo"}, "day": "2026-01-02"}) == "Oslo 2026 a"
    with pytest.raises(ToolError, match="day"):
        await tool.execute({"place": {"title": "Oslo"}, "day": "tomorrow"})


async def test_a_command_gets_its_arguments_as_data():
    arguments = {"text": "$(touch pwned); `id`"}
    assert await command_tool("echo", ["cat"]).execute(arguments) == arguments
    assert await command_tool("zip", ["echo", "007"]).execute({}) == "007"
    assert not Path("pwned").exists()


@pytest.mark.parametrize(
    ("command", "told"),
    [
        (["sh", "-c", "echo why >&2; exit 3"], "Exit code 3\nwhy"),
        (["yes"], "8 MiB"),
        (["./no"], "Cannot run"),
    ],
)
async def test_a_command_that_fails(command, told):
    with pytest.raises(ToolError, match=told):
        await command_tool("t", command).execute({})


def test_the_built_in_tools_stay_inside_and_off_hidden_files():
    Path("src").mkdir()
    Path("src/a.txt").write_text("one\nNeedle two\n")
    Path(".env").write_text("needle")
    (Path.home() / "secret").write_text("needle")
    Path("link").symlink_to(Path.home() / "secret")
    assert read_file("src/a.txt", start_line=2) == "Needle two\n"
    assert list_files() == "link\nsrc/"
    assert search_files("needle") == "src/a.txt:2: Needle two"
    for path in ("link", ".env", "src/../..", str(Path.home())):
        for tool in (read_file, list_files, lambda path: search_files("needle", path)):
            with pytest.raises(ToolError, match="outside|hidden"):
                tool(path)
    assert current_time("Asia/Tokyo").endswith("+09:00")


async def test_an_mcp_server_over_http():
    port = free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [sys.executable, ROOT / "tests/support/mcp_server.py", str(port)]
    ) as server:
        try:
            wait_until(listening)
            async with mcp_tools(f"http://127.0.0.1:{port}/mcp") as (multiply, explode):
                assert await multiply.execute({"a": 6, "b": 7}) == "42"
                with pytest.raises(ToolError):
                    await explode.execute({})
        finally:
            server.kill()


def test_a_renamed_mcp_tool_does_not_replace_another():
    tools = [function_tool(current_time, name=name) for name in ("a_b_3", "a.b", "a_b")]
    assert [tool.name for tool in selected(tools, "server", "", None)] == ["a_b_3", "a_b", "a_b_4"]
