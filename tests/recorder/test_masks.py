"""Masks: what each rule finds, and that no value is left in a body or lost from a replay."""

import json
import re
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relaycli.store.masks.masker import Masker, Masks
from relaycli.store.masks.rules import BUILT_IN_NAMES, compile_rules
from tests.support.strategies import json_values

ADDRESS, OTHER_ADDRESS = "ada.lovelace@example.org", "bo@example.com"


def masker(*rules, keys=()):
    return Masker(Masks(rules), keys)


def masked(text, *rules):
    return json.loads(masker(*rules).mask_request(json.dumps({"text": text})))["text"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("On 2026-12-26, and 2026-12-26 again", "On <date-1>, and <date-1> again"),
        ("2026-12-26T09:30:00.123456+01:00", "<date-1>T<time-1>"),
        ("Sat Dec 26 2026 or 26 December 2026", "<date-1> or <date-2>"),
        ("December 26th, 2026 at 9:30 AM; 12/26/2026", "<date-1> at <time-1>; <date-2>"),
        ("id=6F9619FF-8B86-D011-B42D-00C04FC964FF.", "id=<uuid-1>."),
        ("Write to o'neil+tag@mail.example.co.uk.", "Write to <email-1>."),
        ("請聯絡ada@example.org謝謝", "請聯絡<email-1>謝謝"),
        ('{"to": "Hi\\nada\\u0040example.org"}', '{"to": "Hi\\n<email-1>"}'),
        (f"{tempfile.gettempdir()}/tmpab12/out.txt", "<tmp-1>/out.txt"),
        ("Version 1.2.3 of 2026, at 5@10", "Version 1.2.3 of 2026, at 5@10"),
    ],
)
def test_what_the_built_in_rules_find(text, expected):
    assert masked(text, *BUILT_IN_NAMES) == expected


@pytest.mark.parametrize(
    "value",
    [
        f"{'a' * 64}@{'.'.join(['b' * 63] * 9)}",
        "Wednesday, September 30th, 11:59:59.123456789+01:00 CHAST 2026",
        "6f9619ff-8b86-d011-b42d-00c04fc964ff",
    ],
    ids=["email", "date", "uuid"],
)
def test_the_longest_values_are_found_whole_wherever_they_stand(value):
    rules = compile_rules(["email", "date", "uuid"])
    for gap in range(1, 9000, 37):
        text = f"{' ' * gap}{value}" * 3
        found = [text[start:end] for rule in rules for start, end, _ in rule(text)]
        assert found == [value] * 3


def test_the_working_directory_is_found_as_a_whole_path():
    here = Path.cwd()
    assert masked(f"{here}/a.txt {here}-old", "cwd") == f"<cwd-1>/a.txt {here}-old"
    assert masked(f"{Path.home()}/.config", "cwd") == "<home-1>/.config"


def test_a_models_name_is_no_date():
    body = json.dumps({"model": "gpt-4o-2024-08-06", "input": {"model": "2024-08-06"}})
    assert json.loads(masker("date").mask_request(body)) == {
        "model": "gpt-4o-2024-08-06",
        "input": {"model": "<date-1>"},
    }


def test_an_echo_is_masked_without_the_context_that_its_pattern_needs():
    masks = masker(r"(?<=Name: )\w+")
    masks.mask_request('{"text": "Name: Lovelace"}')
    assert masks.mask_reply('{"text": "Dear Lovelace"}') == '{"text": "Dear <mask-1>"}'


def test_a_value_that_only_a_reply_has_gets_a_stand_in_which_fits_the_next_request():
    recording, replay = masker("email"), masker("email")
    stored = recording.mask_reply(json.dumps({"text": ADDRESS}))
    assert ADDRESS not in stored
    assert recording.stand_ins == {"email"}
    assert masked(json.loads(replay.restore(stored))["text"], "email") == "<email-1>"


def test_a_value_of_an_earlier_request_comes_back_in_a_later_reply():
    recording, replay = Masks(["email"]), Masks(["email"])
    first, again = Masker(recording, ()), Masker(replay, ())
    first.mask_request(ADDRESS)
    tags = first.tags()
    stored = Masker(recording, ()).mask_reply(f"It was {ADDRESS}")
    again.mask_request(OTHER_ADDRESS)
    again.learn(tags)
    assert Masker(replay, ()).restore(stored) == f"It was {OTHER_ADDRESS}"


DELTAS = {
    "chat": lambda piece, n: {"choices": [{"index": n, "delta": {"content": piece}}]},
    "chat call": lambda piece, n: {
        "choices": [{"delta": {"tool_calls": [{"index": n, "function": {"arguments": piece}}]}}]
    },
    "responses": lambda piece, n: {"type": "response.x.delta", "delta": piece, "output_index": n},
    "messages": lambda piece, n: {"index": n, "delta": {"type": "text_delta", "text": piece}},
    "messages call": lambda piece, n: {"index": n, "delta": {"partial_json": piece}},
    "gemini": lambda piece, n: {
        "candidates": [{"content": {"parts": [{"text": piece}]}, "index": n}]
    },
}


def text_of(stream, delta, index):
    """Join the pieces of one text, by matching each event against the form of its delta."""
    before, after = json.dumps(delta("?", index)).split('"?"')
    events = [line.removeprefix("data: ") for line in stream.split("\n\n")]
    own = [each for each in events if each.startswith(before) and each.endswith(after)]
    return "".join(json.loads(each[len(before) : -len(after)]) for each in own)


@pytest.mark.parametrize("delta", DELTAS.values(), ids=DELTAS)
@given(cuts=st.sets(st.integers(1, 60)), is_json=st.booleans())
def test_a_value_is_masked_wherever_a_stream_splits_it(delta, cuts, is_json):
    template = '{{"to": "\\u00e9\\n{}"}}' if is_json else "Dear {},\n“welcome” 🙂"
    text = template.format(ADDRESS)
    pieces = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    events = [event for piece in pieces for event in (delta(piece, 0), delta("~", 1))]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    recording, replay = masker("email"), masker("email")
    recording.mask_request(ADDRESS)
    replay.mask_request(OTHER_ADDRESS)

    stored = recording.mask_reply(stream, is_stream=True)
    assert text_of(stored, delta, 0) == template.format("<email-1>")
    assert text_of(stored, delta, 1) == "~" * len(pieces)
    restored = replay.restore(stored, is_stream=True)
    assert text_of(restored, delta, 0) == template.format(OTHER_ADDRESS)


@given(json_values, st.text(), st.booleans())
def test_a_masked_body_is_restored_to_what_it_was(value, text, is_ascii):
    body = {"other": value, "text": f"{text} {ADDRESS} 2026-12-26 {text}"}
    sent = json.dumps(body, ensure_ascii=is_ascii)
    masks = masker(*BUILT_IN_NAMES, r"\d\d\d+")
    stored = masks.mask_request(sent)
    assert ADDRESS not in stored
    assert json.loads(masks.restore(stored)) == body


@given(st.text(st.sampled_from('{}[]":,\\u0 \nadata@.'), max_size=60), st.booleans())
def test_any_text_can_be_masked(text, is_stream):
    masks = masker(*BUILT_IN_NAMES, keys=["a-long-secret-key"])
    stored = masks.mask_reply(f"{text}\n\ndata: a-long-secret-key\n\n", is_stream=is_stream)
    assert "secret" not in stored


def test_logprobs_do_not_spell_out_a_masked_value():
    def reply(*tokens):
        entries = [{"token": token, "logprob": -1, "bytes": [*token.encode()]} for token in tokens]
        logprobs = {"content": [entry | {"top_logprobs": [entry]} for entry in entries]}
        return json.dumps({"choices": [{"index": 0, "logprobs": logprobs}]})

    masks = masker("email")
    masks.mask_request(json.dumps({"text": OTHER_ADDRESS}))
    stored = masks.mask_reply(reply("To", " bo", "@example", ".com!"))
    assert stored == reply("To", " <email-1>", "", "!")
    assert masks.restore(stored) == reply("To", f" {OTHER_ADDRESS}", "", "!")


@pytest.mark.parametrize("start", ["sk-", "ek_", "AIza"])
def test_what_is_shaped_like_a_vendors_key_is_masked_with_no_rule(start):
    assert masked(f"Use {start}{'Ab3_' * 9} today") == "Use <key-1> today"


def test_no_part_of_values_that_overlap_is_left():
    assert re.fullmatch(r"a <\w+-1> z", masked("a one two three z", "one two", "two three"))


@pytest.mark.parametrize(
    "name", ["signature", "vendor", "status", "role", "type", "model", "sha256"]
)
@pytest.mark.parametrize("holder", ["variables", "anything"])
def test_a_users_field_is_masked_whatever_its_name(name, holder):
    for value in (ADDRESS, "2026-12-26", "ACCT 12", "6f9619ff-8b86-d011-b42d-00c04fc964ff"):
        body = json.dumps({"prompt": {holder: {name: value}}})
        assert value not in masker(*BUILT_IN_NAMES, r"ACCT \d+").mask_request(body)


def test_a_secret_is_masked_even_as_a_name_or_a_model():
    token = "ghp_" + "a1b2" * 9
    body = json.dumps({"model": token, "type": token, "properties": {token: {}}})
    masks = masker()
    stored = masks.mask_request(body)
    assert token not in stored
    assert masks.restore(stored) == body
