"""Clients that ignore proxy variables. Each posts BODY to URL, and prints the response's body."""

import json
import shutil
import sys

import pytest

from tests.support.provider import question

BODY = json.dumps(question("Hi"))
_HEAD = f"""
import asyncio, sys
URL, BODY, HEADERS = sys.argv[1], {BODY!r}, {{"content-type": "application/json"}}
"""
PYTHON = {
    "http.client": """
import http.client, urllib.parse
url = urllib.parse.urlsplit(URL)
kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
client = kind(url.netloc)
client.request("POST", url.path, BODY, HEADERS)
print(client.getresponse().read().decode())
""",
    "urllib3": """
import urllib3
print(urllib3.request("POST", URL, body=BODY, headers=HEADERS, retries=False).data.decode())
""",
    "requests": """
import requests
session = requests.Session()
session.trust_env = False
print(session.post(URL, data=BODY, headers=HEADERS).text)
""",
    "httpx": """
import httpx
client = httpx.Client(transport=httpx.HTTPTransport())
print(client.post(URL, content=BODY, headers=HEADERS).text)
""",
    "httpx2": """
import httpx2
client = httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport())
print(asyncio.run(client.post(URL, content=BODY, headers=HEADERS)).text)
""",
    "aiohttp": """
import aiohttp
async def ask():
    async with aiohttp.ClientSession() as session:
        print(await (await session.post(URL, data=BODY, headers=HEADERS)).text())
asyncio.run(ask())
""",
}
_NODE_HEAD = f"""
const url = process.argv[1], body = {json.dumps(BODY)};
const options = {{ method: "POST", headers: {{ "content-type": "application/json" }} }};
"""
NODE = {
    "fetch": "fetch(url, { ...options, body }).then((r) => r.text()).then(console.log)",
    "node:http": """
const http = require(url.split(":")[0]), agent = new http.Agent({ keepAlive: true });
http.request(url, { ...options, agent }, (r) => r.pipe(process.stdout)).end(body);
""",
}


def client_command(name, url):
    if name in PYTHON:
        return [sys.executable, "-c", _HEAD + PYTHON[name], url]
    if not shutil.which("node"):
        pytest.skip("Node is not installed")
    return ["node", "-e", _NODE_HEAD + NODE[name], url]
