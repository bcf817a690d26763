"""Servers that read only a part of the prompt, and answer all the same."""

import json
from pathlib import Path

import pytest

from relaycli import ModelInvocationError
from tests.support.chunks import add, said
from tests.support.command import relay
from tests.support.upstream import Reply

PROSE = "The day was long. " * 1500


def having_read(tokens, cached=0):
    usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}}
    return said("ok", usage=usage)


@pytest.mark.parametrize(
    ("provider", "prompt", "tokens"),
    [
        pytest.param("ollama", "今天天气很好我们去公园散步" * 1000, 4000, id="chinese"),
        pytest.param("ollama", "วันนี้อากาศดีมาก" * 2000, 4000, id="thai"),
        pytest.param("ollama", ",".join(map(str, range(9000))), 4000, id="numbers"),
        pytest.param("ollama", "internationalisation " * 1500, 4096, id="full window"),
        pytest.param("ollama", "internationalisation " * 1500, 2050, id="half window"),
        pytest.param("ollama", PROSE, 31, id="messages dropped"),
        pytest.param("lm-studio", PROSE, 3871, id="any count"),
        pytest.param("openai-compatible", PROSE, 2050, id="behind another name"),
    ],
)
async def test_a_cut_prompt_fails_the_call(ask, upstream, provider, prompt, tokens):
    upstream.script(having_read(tokens))
    with pytest.raises(ModelInvocationError, match="cut the prompt") as caught:
        await ask(f"{provider}:m", [prompt], allow_partial=True)
    assert caught.value.provider_code == "context_length_exceeded"
    assert caught.value.usage.input_tokens == tokens
    assert len(upstream.requests) == 1


@pytest.mark.parametrize(
    ("provider", "prompt", "reply"),
    [
        pytest.param("ollama", PROSE, having_read(7500), id="english"),
        pytest.param("ollama", PROSE, having_read(40, cached=7460), id="cached"),
        pytest.param("ollama", "中华人民共和国国务院" * 300, having_read(610), id="dense chinese"),
        pytest.param("ollama", "आज मौसम बहुत अच्छा है " * 200, having_read(1011), id="hindi"),
        pytest.param("ollama", "don't it's I'm we're " * 400, having_read(1611), id="contractions"),
        pytest.param("ollama", ("-" * 80 + "\n") * 200, having_read(410), id="rules"),
        pytest.param("ollama", "It fits any window. " * 20, having_read(9), id="short"),
        pytest.param("openai-compatible", PROSE, having_read(31), id="a gateway's own count"),
    ],
)
async def test_a_whole_prompt_raises_no_alarm(ask, upstream, provider, prompt, reply):
    upstream.script(reply)
    result = await ask(f"{provider}:m", [prompt])
    assert (result.text, result.warnings) == ("ok", [])


async def test_a_tools_result_can_overflow_the_window(ask, upstream):
    def read() -> str:
        """Read the diary."""
        return PROSE

    upstream.script(Reply(calls=[("read", {})]), having_read(2050))
    with pytest.raises(ModelInvocationError, match="maximum of 4096"):
        await ask("ollama:m", tools=[add, read])


def test_an_input_is_split_until_the_server_reads_all_of_it(upstream):
    read = []

    def cut_to_an_odd_size(request):
        words = json.dumps(request.body["messages"]).split()
        if len(words) <= 1777:
            read.append(request.prompt)
        return having_read(min(len(words) + 7, 1777))

    upstream.script(cut_to_an_odd_size)
    sentences = [f"Day {number} was long." for number in range(1000)]
    Path("diary.txt").write_text("\n".join(sentences))
    command = ["run", "summarise", "-f", "diary.txt", "-m", "ollama:m", "--base-url", upstream.url]
    assert "--split auto" in relay(*command, exits=5).stderr
    relay(*command, "--split", "auto")
    assert [sentence for sentence in sentences if sentence not in "".join(read)] == []
