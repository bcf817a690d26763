"""The scripted server as a hosted provider: any route, a key, gzip, and streams in chunks."""

import gzip
import http.client
import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from relaycli.recorder.encodings import decoded
from tests.support import gemini, responses  # noqa: F401  They add their routes.
from tests.support.command import forked_relay, wait_until
from tests.support.system import variables_for_home
from tests.support.upstream import ROUTES, Exchange, Reply, Request, Upstream

KEY = "sk-proj-" + "Tq7vB2nX9kLm4Wz8" * 3
CHAT = "/openai/v1/chat/completions"


@dataclass
class Seen(Request):
    method: str = "POST"
    data: bytes = b""


class Chunked:
    def __init__(self, file):
        self.file = file

    def write(self, data):
        self.file.write(b"%x\r\n%s\r\n" % (len(data), data))


class HostedExchange(Exchange):
    def send_body(self, data, status=200, headers=None):
        headers = {"set-cookie": "session=crumb", "openai-organization": "acme", **(headers or {})}
        if "gzip" in self.headers.get("accept-encoding", "") and "content-encoding" not in headers:
            data, headers = gzip.compress(data), {**headers, "content-encoding": "gzip"}
        super().send_body(data, status, headers)

    def start_events(self, content_type="text/event-stream", headers=None):
        super().start_events(content_type, {"transfer-encoding": "chunked", **(headers or {})})
        self.wfile = Chunked(self.wfile)

    def serve(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        is_json = data and "json" in headers.get("content-type", "")
        body = (
            json.loads(decoded(data, headers.get("content-encoding", ""), 10**8)) if is_json else {}
        )
        request, file = Seen(self.path, headers, body, self.command, data), self.wfile
        step, path = self.server.take_step(request), self.path.split("?")[0]
        write = next((write for end, write in ROUTES.items() if path.endswith(end)), None)
        try:
            if not isinstance(step, Reply):
                step.write(self)
            elif write and body:
                self.pause(step.delay)
                write(self, request, step.for_request(request))
            else:
                self.send_json({"error": {"message": "not served"}}, 404)
            if self.wfile is not file:
                self.wfile.write(b"")
        finally:
            self.wfile = file

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve  # noqa: N815


class Provider(Upstream):
    handler = HostedExchange

    @property
    def variables(self):
        """The environment of a program that calls this server directly."""
        urls = {"ANTHROPIC_BASE_URL": self.origin, "GOOGLE_GEMINI_BASE_URL": self.origin}
        keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], KEY)
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_BASE": self.url, **urls, **keys}


@dataclass
class Body:
    """Exactly these bytes, with these headers."""

    data: bytes
    headers: dict
    status: int = 200

    def write(self, exchange):
        Exchange.send_body(exchange, self.data, self.status, self.headers)


def echo(request):
    return Reply(f"You said: {request.prompt}")


def counting():
    """A step whose answers are 1, 2, 3 and so on."""
    numbers = iter(range(1, 1000))
    return lambda _: Reply(str(next(numbers)))


def question(text, **more):
    return {"model": "gpt-5.4-mini", "messages": [{"role": "user", "content": text}], **more}


@dataclass
class Got:
    status: int
    headers: dict
    data: bytes
    is_cut: bool = False

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def text(self):
        """The answer of a chat completion, streamed or not."""
        if not self.data.startswith(b"data:"):
            return self.json["choices"][0]["message"]["content"]
        events = map(json.loads, re.findall(rb"data: (\{.*)", self.data))
        return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


@dataclass
class PassedThrough:
    """`relay serve --pass-through`, and a client that adds nothing to what it is given."""

    process: subprocess.Popen
    folder: Path
    port: int = 0
    secret: str = ""

    @property
    def log(self):
        return (self.folder / "stderr").read_text()

    def open(self, path, body=None, headers=None, method="POST", timeout=60):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        own = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)
        connection.request(method, f"/{self.secret}{path}", data, own | (headers or {}))
        return connection

    def send(self, *request, **settings):
        connection = self.open(*request, **settings)
        try:
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            return Got(response.status, headers, response.read())
        except http.client.IncompleteRead as cut:
            return Got(response.status, headers, cut.partial, is_cut=True)
        finally:
            connection.close()

    def ask(self, text, **more):
        return self.send(CHAT, question(text, **more))


@contextmanager
def passing_through(provider, *args, **variables):
    """Serve in the test's folder, and hold the server to no traceback."""
    command = [*forked_relay(variables), "serve", "--pass-through", "--port", "0"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                [*command, *map(str, args)],
                env={
                    **variables_for_home(name),
                    **(provider.variables if provider else {}),
                    **variables,
                },
                stdout=stdout,
                stderr=stderr,
            )
        served = PassedThrough(process, folder)
        try:
            wait_until(lambda: (folder / "stdout").read_text() or process.poll() is not None)
            assert process.poll() is None, served.log
            base_url = urlsplit((folder / "stdout").read_text().split("=")[1].split()[0])
            served.port, served.secret = base_url.port, base_url.path.split("/")[1]
            yield served
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
        assert "Traceback" not in served.log, served.log
