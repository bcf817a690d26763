"""Programs that use relay as their users' programs would. The first argument picks one."""

import http.client
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit


def project(recipe, rows, options):
    import asyncio

    from relaycli import Project

    async def main():
        async with Project() as project:
            if not rows:
                await project.run(recipe, **json.loads(options))
                return
            async with project.batch(recipe, rows, **json.loads(options)) as outcomes:
                async for outcome in outcomes:
                    assert outcome.error is None, outcome.error

    asyncio.run(main())


def project_calls(count):
    import asyncio

    from relaycli import Project

    async def main():
        async with Project() as project:
            for number in range(int(count)):
                await project.run("label", f"Ticket {number}")

    asyncio.run(main())


def project_eval(cases):
    import asyncio

    from relaycli import Project

    async def main():
        async with Project() as project:
            options = {"models": ["m", "other"], "expect": {"label": "category"}, "jobs": 32}
            await project.eval(["label"], cases, **options)

    asyncio.run(main())


def run_sync(count):
    import relaycli

    for number in range(int(count)):
        relaycli.run_sync("label", f"Ticket {number}")


def apply(recipe, rows, options):
    import pandas

    import relaycli

    frame = relaycli.apply(pandas.read_csv(rows), recipe, progress=False, **json.loads(options))
    assert frame["error"].isna().all()


def client(count, kind="chat", url=None):
    """Send requests one by one. A `conversation` sends all earlier turns with each."""
    address = urlsplit(url or os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(address.hostname, address.port)
    headers = {"content-type": "application/json", "authorization": "Bearer none"}
    messages = []
    for number in range(int(count)):
        if kind != "conversation":
            messages.clear()
        text = f"Ticket {number} of 2026-03-01, from a{number}@example.com. {'It fails. ' * 40}"
        messages.append({"role": "user", "content": text})
        route, body = "chat/completions", {"model": "m", "messages": messages}
        if kind == "messages":
            route, body = "messages", body | {"max_tokens": 500, "stream": True}
        elif kind == "responses":
            route, body = "responses", {"model": "m", "input": messages, "stream": True}
        elif kind == "schema":
            schema = {"type": "object", "properties": {"label": {"enum": ["bug", "idea"]}}}
            named = {"name": "label", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        connection.request("POST", f"{address.path}/{route}", json.dumps(body).encode(), headers)
        response = connection.getresponse()
        said = response.read()
        assert response.status == 200, said
        messages.append({"role": "assistant", "content": f"Answer {number}"})


def serve(count, kind, *options):
    """Start the server, use it and end it, so that its time and memory count as this one's."""
    command = [Path(sys.executable).with_name("relay"), "serve", "--port", "0", *options]
    variables = os.environ | {"RELAY_SERVE_TOKEN": "none"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stdout if "OPENAI_BASE_URL=" in line)
            client(count, kind, line.partition("OPENAI_BASE_URL=")[2].split()[0])
        finally:
            server.terminate()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
