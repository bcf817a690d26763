"""The checks of a raw reply, on replies that no scripted server would write."""

import json

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.conformance.replies.exchange import check_exchange
from relaycli.core.inspection import HttpExchange
from relaycli.core.redaction import Redactor
from tests.support import responses  # noqa: F401
from tests.support.strategies import json_values
from tests.support.upstream import Reply, Upstream

ROUTES = ("/chat/completions", "/responses", "/v1/messages")
KEY = "sk-0123456789abcdefghij"


def checked(route, content, *, stream=True, kind=None, is_whole=True):
    kind = kind or ("text/event-stream" if stream else "application/json")
    body = {"model": "m", "stream": stream, "tools": [{"name": "add", "parameters": {}}]}
    exchange = HttpExchange("", route, {}, body, 200, {"content-type": kind}, content, is_whole)
    return check_exchange(exchange, Redactor([KEY]))


def evidence(reply):
    return [finding.evidence for finding in reply.findings if finding.verdict != "pass"]


def written(reply, route, stream):
    with Upstream(reply) as server:
        return httpx2.post(server.origin + route, json={"model": "m", "stream": stream}).content


@pytest.fixture(scope="module")
def sound():
    reply = Reply("Adding, señor.", [("add", {"a": 1}), ("add", {"a": 2})])
    return {(r, stream): written(reply, r, stream) for r in ROUTES for stream in (True, False)}


def damaged(value, draw):
    """Replace one member, at any depth."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 9)) == 0:
        return draw(json_values)
    place = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[place] = damaged(value[place], draw)
    return value


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("route", ROUTES)
@given(st.data())
def test_no_damage_makes_a_check_raise(sound, route, stream, data):
    lines = sound[route, stream].decode().split("\n")
    place = data.draw(st.sampled_from([n for n, line in enumerate(lines) if "{" in line]))
    head, brace, rest = lines[place].partition("{")
    lines[place] = head + json.dumps(damaged(json.loads(brace + rest), data.draw))
    reply = checked(route, "\n".join(lines).encode(), stream=stream)
    assert all(finding.defect and finding.evidence for finding in reply.findings)


@pytest.mark.parametrize("route", ["/chat/completions", "/v1/messages"])
def test_a_stream_that_relay_left_early_is_not_blamed_for_its_end(sound, route):
    content = sound[route, True]
    for end in range(0, len(content), 37):
        assert evidence(checked(route, content[:end], is_whole=False)) == []


@pytest.mark.parametrize(
    ("change", "how", "expected"),
    [
        (bytes, {"kind": "application/json"}, 'a stream has the content type "application/json"'),
        (bytes, {"stream": False}, "a stream came that was not asked for"),
        (lambda c: c.replace(b"data: {", b"{"), {}, "with no `data:` before it"),
        (lambda c: c.partition(b"\n\ndata: [DONE]")[0], {}, "no blank line after it"),
        (lambda c: c.replace(b"\\u00f1", b"\xf1"), {}, "it is not UTF-8"),
        (lambda c: c.replace(b'"created"', b"created"), {}, "an event holds"),
        (lambda c: c.replace(b"chatcmpl", b"other", 1), {}, "different ids"),
        (lambda c: c.replace(b"null", b'"stop"', 1), {}, "goes on after its finish_reason"),
    ],
)
def test_faults_of_a_whole_stream(sound, change, how, expected):
    content = change(sound["/chat/completions", True])
    assert expected in "".join(evidence(checked("/chat/completions", content, **how)))


def test_a_key_that_comes_in_pieces_is_not_in_the_evidence():
    content = written(Reply(f"<|im_end|>{KEY}"), "/chat/completions", True)
    [said] = evidence(checked("/chat/completions", content))
    assert "<|im_end|>[redacted]" in said
