"""A real MCP server: over stdio, or over HTTP if it is given a port."""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent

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


if os.environ.get("BANNER"):
    print("Starting up...", flush=True)

    @server.tool(name="weather.now")
    def weather() -> CallToolResult:
        summary = TextContent(type="text", text="Mild.")
        return CallToolResult(content=[summary], structured_content={"celsius": 14})


Path("mcp.pid").write_text(str(os.getpid()))
if token := os.environ.get("TOKEN"):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        is_allowed = (b"authorization", token.encode()) in scope.get("headers", ())
        is_open = is_allowed or scope["type"] != "http"
        await (app if is_open else Response(status_code=401))(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
elif os.environ.get("SSE"):
    server.run("sse", host="127.0.0.1", port=int(sys.argv[1]))
elif len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
