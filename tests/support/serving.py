"""`relay serve` as a real process, the official SDKs as its clients, and damaged requests."""

import json
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hypothesis import strategies as st

from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.jsontext import json_bytes, parse_json
from relaycli.core.types import ModelInvocationRequest
from relaycli.models.wire.chat import client as openai_client
from relaycli.models.wire.members import WireError
from relaycli.models.wire.messages import client as anthropic_client
from tests.support.command import forked_relay, wait_until
from tests.support.strategies import json_values
from tests.support.system import variables_for_home
from tests.support.upstream import Reply

TOKEN = "serve-test-token-0123"
HELLO = [{"role": "user", "content": "Hello"}]
QUESTION = "What are 2 + 3 and 10 + 20?"
NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}
SUMS = [("add", {"a": 2, "b": 3}), ("add", {"a": 10, "b": 20})]


@dataclass
class Served:
    process: subprocess.Popen
    folder: Path
    origin: str = ""
    token: str = TOKEN

    @property
    def url(self):
        return f"{self.origin}/v1"

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text()

    @property
    def log(self):
        return (self.folder / "stderr").read_text()

    def logged(self, text):
        """The first line of the log that holds `text`, once there is one."""
        return wait_until(lambda: next((x for x in self.log.splitlines() if text in x), None))

    def openai(self, **settings):
        import openai

        defaults = {"api_key": self.token, "max_retries": 0, "timeout": 120}
        return openai.OpenAI(base_url=self.url, **defaults | settings)

    def anthropic(self, **settings):
        import anthropic

        defaults = {"api_key": self.token, "max_retries": 0, "timeout": 120}
        return anthropic.Anthropic(base_url=self.origin, **defaults | settings)


@contextmanager
def serving(*args, token=TOKEN):
    """Serve on a free port, and hold the server to no traceback."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        variables = {"PATH": os.environ["PATH"], "RELAY_SERVE_TOKEN": token}
        variables |= variables_for_home(name)
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            process = subprocess.Popen(
                [*forked_relay(variables), "serve", "--port", "0", *map(str, args)],
                env=variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        served = Served(process, folder)
        try:
            wait_until(lambda: served.stdout.count("\n") == 2 or process.poll() is not None)
            assert process.poll() is None, served.log
            served.origin, key = re.findall(r"ANTHROPIC_\w+=(\S+)", served.stdout)
            served.token = token or key
            yield served
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
        assert "Traceback" not in served.log, served.log


def profile(upstream, provider="openai-compatible", **settings):
    defaults = {"model": "scripted", "base_url": upstream.url, "max_retries": 0}
    return {"provider": provider, **defaults, **settings}


def profiles_file(folder, **profiles):
    """The arguments that name a file of these profiles. The first is the default."""
    path = folder / "profiles.yaml"
    path.write_text(json.dumps({"default": next(iter(profiles)), "profiles": profiles}))
    return "--profiles", path


def adding_model(request):
    """A scripted model that asks for two sums, and then tells the results that it got."""
    results = [m["content"] for m in request.body["messages"] if m["role"] == "tool"]
    if results:
        return Reply(f"They are {' and '.join(results)}.")
    return Reply("Let me add.", calls=SUMS)


def openai_tool_loop(client, *, stream, model="gpt-4o"):
    tools = [{"type": "function", "function": {"name": "add", "parameters": NUMBERS}}]
    messages = [{"role": "system", "content": "Add."}, {"role": "user", "content": QUESTION}]
    for _ in range(3):
        asked = {"model": model, "messages": messages, "tools": tools, "max_tokens": 99}
        if stream:
            with client.chat.completions.stream(**asked) as events:
                choice = events.get_final_completion().choices[0]
        else:
            choice = client.chat.completions.create(**asked).choices[0]
        if choice.finish_reason != "tool_calls":
            return choice.message.content
        messages.append(choice.message)
        for call in choice.message.tool_calls:
            total = sum(json.loads(call.function.arguments).values())
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(total)})
    raise AssertionError("the loop does not end")


def anthropic_tool_loop(client, *, stream, model="claude"):
    tools = [{"name": "add", "input_schema": NUMBERS}]
    messages = [{"role": "user", "content": QUESTION}]
    for _ in range(3):
        asked = {"model": model, "messages": messages, "tools": tools, "max_tokens": 99}
        if stream:
            with client.messages.stream(system="Add.", **asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(system="Add.", **asked)
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": b.id, "content": str(sum(b.input.values()))}
            for b in reply.content
            if b.type == "tool_use"
        ]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
    raise AssertionError("the loop does not end")


def tool_loops(served):
    """What each SDK gets in the end, unstreamed and streamed."""
    clients = {openai_tool_loop: served.openai(), anthropic_tool_loop: served.anthropic()}
    return [loop(client, stream=s) for loop, client in clients.items() for s in (False, True)]


@dataclass
class Stalled:
    """A stream that stops after its first piece, until `go` is set. Then it ends, or breaks."""

    go: object
    text: str = "Half"
    ends: bool = False

    def write(self, exchange):
        exchange.start_events()
        exchange.send_event({"choices": [{"delta": {"content": self.text}}]})
        while not self.go.wait(0.02):
            exchange.pause(0.001)
            exchange.wfile.write(b": still here\n\n")
        if self.ends:
            last = {"delta": {"content": " and half"}, "finish_reason": "stop"}
            exchange.send_event({"choices": [last]})


@st.composite
def damaged(draw, value):
    """A JSON value with one member, at any depth, removed or replaced."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 4)) == 4:
        return draw(json_values | st.sampled_from([10**400, -1, "text", "tool", "assistant"]))
    copy = value.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 7)) == 7:
        del copy[key]
    else:
        copy[key] = draw(damaged(copy[key]))
    return copy


def read_or_refuse(server_format, body):
    """A body is refused with a reason, or else can be recorded and sent to either back end."""
    try:
        request = server_format.read_request(body).request
    except WireError as error:
        reason = str(error)
    else:
        again = ModelInvocationRequest.model_validate(parse_json(json_bytes(request.to_json())))
        assert invocation_digest(again) == invocation_digest(request)
        for client in (openai_client, anthropic_client):
            assert json_bytes(client.encode_request(request, provider="p", model="m")[0])
        return
    assert reason
