"""A real MCP server: over stdio, or over HTTP if it is given a port."""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("test")


@server.tool()
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    with Path("runs.log").open("a") as log:
        print(a, b, file=log)
    return a * b


@server.tool()
def explode() -> str:
    """Always fail."""
    raise RuntimeError("boom")


Path("mcp.pid").write_text(str(os.getpid()))
if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
