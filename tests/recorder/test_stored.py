"""Exchanges as they are stored: a kept sample still fits, and no damage breaks a reader."""

import json
from contextlib import closing
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from relaycli.core.digest import invocation_digest
from relaycli.core.errors import CassetteError
from relaycli.review.calls import RecordedCalls
from relaycli.store.verify import verified_lines
from tests.support.command import DATA, json_lines, relay
from tests.support.provider import CHAT, passing_through, question
from tests.support.serving import damaged

SAMPLE = DATA / "stored/exchanges-v1.jsonl"
MASKS = ("--mask", "date,email", "--mask", r"ACCT-\d+")


def send_all(served, text):
    tool = {"name": "add", "input_schema": {"type": "object"}}
    message = question(text, max_tokens=9, stream=True, tools=[tool], metadata={"user_id": text})
    contents = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
    return [
        served.send(CHAT, question(text)),
        served.send("/openai/v1/responses", {"model": "m", "input": text, "stream": True}),
        served.send("/anthropic/v1/messages?beta=true", message, {"anthropic-beta": "b,a"}),
        served.send("/gemini/v1beta/models/m:streamGenerateContent?alt=sse", contents),
    ]


def test_exchanges_of_version_1_still_replay():
    with passing_through(None, "--replay", SAMPLE, *MASKS) as served:
        got = send_all(served, "bo@example.com, ACCT-7, 2031-03-04")
    assert [each.status for each in got] == [200] * 4
    assert got[0].text == "You said: bo@example.com, ACCT-7, 2031-03-04"


@given(st.data())
def test_any_request_and_response_can_be_read_or_is_damage(data):
    record = data.draw(st.sampled_from(json_lines(SAMPLE)))
    response = record["response"]
    if data.draw(st.booleans()):
        record["request"] = data.draw(damaged(record["request"]))
        record["digest"] = invocation_digest(record["request"])
    elif "text" in response:
        response["text"] = json.dumps(data.draw(damaged(json.loads(response["text"]))))
    else:
        index = data.draw(st.integers(0, len(response["events"]) - 1))
        event = json.loads(response["events"][index].partition("data: ")[2])
        response["events"][index] = f"data: {json.dumps(data.draw(damaged(event)))}\n\n"
    path = Path("calls.jsonl")
    path.write_text(json.dumps(record) + "\n")
    [line] = verified_lines(path)
    try:
        with closing(RecordedCalls(path)) as calls:
            assert len(list(calls)) <= 1
    except CassetteError:
        assert line.reason


def recorded_under_older_rules(*users):
    """Rewrite the sample's first exchange as if `user` had not yet been known as a label."""
    first = json_lines(SAMPLE)[0]
    for number, user in enumerate(users):
        request = first["request"] | {"json": first["request"]["json"] | {"user": user}}
        response = json.loads(json.dumps(first["response"]).replace("You said", f"Reply {number}"))
        own = first["relay"] | {"occurrence": users[:number].count(user)}
        changes = {"request": request, "digest": invocation_digest(request), "response": response}
        yield json.dumps(first | changes | {"relay": own}) + "\n"


def test_a_new_rule_for_labels_turns_no_recording_into_a_miss():
    # The file has two recordings of the same run, of which the second supersedes the first.
    Path("old.jsonl").write_text("".join(recorded_under_older_rules("a", "b", "a")) * 2)
    relay("cassette", "prune", "old.jsonl")
    assert len(json_lines(Path("old.jsonl"))) == 3
    with passing_through(None, "--replay", "old.jsonl", *MASKS) as served:
        asked = question("bo@example.com, ACCT-7, 2031-03-04", user="c")
        answers = [served.send(CHAT, asked).text[:7] for _ in range(4)]
    assert answers == ["Reply 0", "Reply 1", "Reply 2", "Reply 2"]
