"""Ollama's own API, against a scripted server. tests/real has the real one."""

import json
from pathlib import Path

import pytest

from relaycli import FilePart, ModelInvocationError, ModelMessage
from tests.support.chunks import PRICE, add
from tests.support.command import relay
from tests.support.documents import write_image
from tests.support.upstream import Exchange, Reply, Request, Upstream

FIELDS = {"model", "messages", "options", "stream", "truncate", "shift", "format", "tools"}


class OllamaExchange(Exchange):
    """A word is a token."""

    def do_GET(self):  # noqa: N802
        loaded = [{"name": "m:latest", "context_length": each} for each in self.server.loads[-1:]]
        self.send_json({"models": loaded})

    def do_POST(self):  # noqa: N802
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        if body["model"] != "m":
            self.send_json({"error": f"model '{body['model']}' not found"}, 404)
        elif self.path == "/api/show":
            facts = {"general.architecture": "llama", "llama.context_length": server.largest}
            self.send_json({"model_info": facts, "capabilities": ["completion", "vision"]})
        else:
            assert self.path == "/api/chat"
            assert body.keys() - {"think", "keep_alive"} <= FIELDS
            self.chat(body)

    def chat(self, body):
        server = self.server
        window = min(body["options"].get("num_ctx", 4096), server.largest)
        if window > server.affordable:
            self.send_json({"error": "model requires more system memory (9.1 GiB)"}, 500)
            return
        if server.loads[-1:] != [window]:
            server.loads.append(window)
        read = sum(len(message["content"].split()) for message in body["messages"])
        if read >= window:
            assert (body["truncate"], body["shift"]) == (False, False)
            self.send_json({"error": "the input length exceeds the context length"}, 400)
            return
        reply = server.take_step(Request(self.path, {}, body))
        words = reply.text.split(" ") if reply.value is None else [json.dumps(reply.value)]
        written = words[: min(window - read, body["options"].get("num_predict", window))]
        calls = [{"function": {"name": name, "arguments": value}} for name, value in reply.calls]
        messages = [{"thinking": reply.reasoning}, {"content": " ".join(written[:1])}]
        messages += [{"content": f" {word}"} for word in written[1:]] + [{"tool_calls": calls}]
        lines = [{"model": "m", "message": message, "done": False} for message in messages]
        reason = "stop" if written == words else "length"
        counts = {"prompt_eval_count": read, "eval_count": len(written)}
        lines += [] if reply.cut else [{"done": True, "done_reason": reason, **counts}]
        self.start_events("application/x-ndjson")
        self.wfile.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())


@pytest.fixture
def upstream():
    class Ollama(Upstream):
        handler, largest, affordable = OllamaExchange, 32_768, 32_768

    with Ollama() as server:
        server.loads = []
        yield server


def words(count):
    return "a " * count  # Twice as many tokens as relay expects of so much text.


async def test_a_short_prompt_streams_in_the_servers_own_window(ask, upstream):
    upstream.script(Reply("Good morning to you.", reasoning="Greet."))
    pieces = []
    result = await ask("ollama:m", on_text=pieces.append, temperature=0.5)
    assert "".join(pieces) == result.text == "Good morning to you."
    assert len(pieces) == 4
    assert (result.usage.input_tokens, result.usage.output_tokens) == (1, 4)
    assert upstream.requests[0].body["options"] == {"temperature": 0.5}


@pytest.mark.parametrize(
    "messages", [[words(10_000)], [words(4000), ModelMessage(role="assistant", content="ok")] * 3]
)
async def test_the_window_grows_for_a_long_prompt_or_history_and_stays(ask, upstream, messages):
    await ask("ollama:m", [*messages, "So?"])
    await ask("ollama:m", ["hi"])
    assert upstream.loads == [8192, 16_384]
    assert len(upstream.requests) == 2


async def test_an_answer_that_fills_the_window_is_asked_for_again(ask, upstream):
    upstream.script(Reply(words(5000).strip()))
    assert len((await ask("ollama:m")).text.split()) == 5000
    assert upstream.loads == [4096, 8192]


async def test_an_answer_that_reaches_its_cap_or_loops_is_cut(ask, upstream):
    upstream.script(Reply(words(50_000)))
    assert (await ask("ollama:m", max_output_tokens=9, allow_partial=True)).text == words(9).strip()
    assert upstream.loads == [4096]
    await ask("ollama:m", allow_partial=True)
    assert upstream.loads == [4096, 8192, 16_384]


@pytest.mark.parametrize(
    ("limit", "profile", "phrase"),
    [
        ("largest", {}, "context window of 8,192"),
        ("affordable", {}, "memory"),
        ("nothing", {"provider_options": {"num_ctx": 8192}}, "exceeds the context"),
    ],
)
def test_what_no_window_holds_fails_or_is_split(upstream, configure, limit, profile, phrase):
    setattr(upstream, limit, 8192)
    configure({"provider": "ollama", "model": "m", **profile})
    sentences = [f"Day {number} was long." for number in range(3000)]
    Path("diary.txt").write_text("\n".join(sentences))
    failed = relay("run", "summarise", "-f", "diary.txt", exits=5)
    assert phrase in failed.stderr
    assert "--split auto" in failed.stderr
    relay("run", "summarise", "-f", "diary.txt", "--split", "auto")
    read = "".join(request.prompt for request in upstream.requests)
    assert [sentence for sentence in sentences if sentence not in read] == []


async def test_tools_images_and_thoughts_take_ollamas_shapes(ask, upstream):
    adding = Reply(calls=[("add", {"a": 1, "b": 2})], reasoning="Add.")
    upstream.script(adding, adding, Reply("3"))
    write_image("sum.png")
    image = FilePart.from_bytes(Path("sum.png").read_bytes())
    assert (
        await ask("ollama:m", [ModelMessage.from_user("Sum?", [image])], tools=[add])
    ).text == "3"
    question, call, result, second_call, _ = upstream.requests[-1].body["messages"]
    assert question == {"role": "user", "content": "Sum?", "images": [image.base64()]}
    assert call["thinking"] == "Add."
    assert call["tool_calls"][0]["function"] == {"name": "add", "arguments": {"a": 1, "b": 2}}
    assert call["tool_calls"][0]["id"] != second_call["tool_calls"][0]["id"]
    assert (result["role"], result["tool_name"], result["content"]) == ("tool", "add", "3")


async def test_a_schema_is_enforced_and_shown(ask, upstream):
    upstream.script(Reply(value={"price": 5}))
    assert (await ask("ollama:m", schema=PRICE)).output == {"price": 5}
    assert upstream.requests[0].body["format"] == PRICE
    assert "in cents" in upstream.requests[0].prompt


async def test_options_that_were_written_for_chat_completions_are_restated(ask, upstream):
    given = {"max_tokens": 50, "seed": 1, "temperature": 1, "stop": "END", "options": {"top_k": 2}}
    given |= {"reasoning_effort": "none", "keep_alive": "1h"}
    await ask("ollama:m", profile={"provider_options": given}, temperature=0)
    body = upstream.requests[0].body
    assert (body["think"], body["keep_alive"]) == (False, "1h")
    expected = {"num_predict": 50, "seed": 1, "temperature": 0, "stop": ["END"], "top_k": 2}
    assert body["options"] == expected


async def test_a_stream_that_breaks_off_is_tried_again(ask, upstream):
    upstream.script(Reply("Good", cut=True), Reply("Good morning."))
    assert (await ask("ollama:m")).text == "Good morning."


async def test_an_unknown_model_is_not_taken_for_a_missing_route(ask):
    with pytest.raises(ModelInvocationError, match=r"api/chat.*'other' not found"):
        await ask("ollama:other")
