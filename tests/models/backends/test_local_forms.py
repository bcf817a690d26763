"""What a schema fixes of a local model's answer, and the weights that are kept on disk."""

import json
import struct

import pytest

from relaycli.core.errors import ModelInvocationError
from relaycli.models.backends.local.grammar import PADDING, form_of, whole_grammar
from relaycli.models.backends.local.model_files import chat_template, find_model, window_of
from relaycli.models.backends.local.prepared import PreparedWeights, usual_quantization

PERSON = {"type": "object", "properties": {"name": {"type": "string"}}}
LABEL = {"enum": ["card", "card lost", "card_fee", "bug"]}


def required(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "additional"),
    [
        (PERSON, False),
        ({**PERSON, "additionalProperties": True}, True),
        ({**PERSON, "required": ["age"]}, None),
        ({**PERSON, "allOf": [{"properties": {"age": {}}}]}, None),
        ({"type": "object"}, None),
    ],
)
def test_the_grammar_forbids_invented_properties_unless_the_schema_needs_them(schema, additional):
    assert json.loads(whole_grammar(schema)["grammar"]).get("additionalProperties") is additional


@pytest.mark.parametrize(
    ("schema", "start"),
    [
        (required(label=LABEL), '{"label": "'),
        (required(label={"$ref": "#/$defs/L"}) | {"$defs": {"L": LABEL}}, '{"label": "'),
        (required(label={"enum": ["a", None]}), '{"label":'),
        (required(label={"enum": ["a", " b"]}), '{"label":'),
        (required(why={"type": "string"}, label=LABEL), '{"why":'),
        (required(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}), ""),
        (PERSON, ""),
    ],
)
def test_only_what_every_answer_begins_with_is_given_to_the_model(schema, start):
    assert form_of(schema).start == start


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ('{"inner": {"label": "b', None),
        ('{"inner": {}, "label": "', None),
        ('{"inner": {}, "label": "card', None),
        ('{"inner": {}, "label": "b', {"inner": {}, "label": "bug"}),
        ('{"inner": {}, "label": "card ', {"inner": {}, "label": "card lost"}),
        ('{"inner": {}, "label": "card"', {"inner": {}, "label": "card"}),
        ('{"inner": {}, "label": "card"}' + PADDING, {"inner": {}, "label": "card"}),
    ],
)
def test_an_answer_is_completed_once_only_one_can_follow(text, whole):
    completed = form_of(required(inner={"type": "object"}, label=LABEL)).completed(text)
    assert (completed and json.loads(completed)) == whole


def write_gguf(path):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    settings = [
        text("general.architecture") + struct.pack("<I", 8) + text("llama"),
        text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("b"),
        text("llama.context_length") + struct.pack("<II", 4, 8192),
        text("tokenizer.chat_template") + struct.pack("<I", 8) + text("{{ messages }}"),
    ]
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, len(settings)) + b"".join(settings))
    return path


def test_a_gguf_file_has_its_window_and_template_at_its_head(tmp_path):
    file = write_gguf(tmp_path / "m.gguf")
    assert find_model("m.gguf", tmp_path, print) == file
    assert (window_of(file), chat_template(file)) == (8192, "{{ messages }}")
    for damaged in (file.read_bytes()[:60], b"<html>", b""):
        file.write_bytes(damaged)
        with pytest.raises(ModelInvocationError, match="not a GGUF file"):
            window_of(file)


@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        ("m-00001-of-00002.gguf", "no file .*m-00002-of-00002.gguf"),
        ("models/other.gguf", "no file .*other.gguf"),
        (".", "Name one of them, as in local:.*m-00001"),
    ],
)
def test_a_missing_gguf_file_is_named(tmp_path, model, phrase):
    write_gguf(tmp_path / "m-00001-of-00002.gguf")
    with pytest.raises(ModelInvocationError, match=phrase):
        find_model(model, tmp_path, print)


@pytest.mark.parametrize(
    ("size", "config", "expected"),
    [(3e9, {}, "Q8_0"), (3e8, {}, "none"), (3e9, {"quantization_config": {}}, "none")],
)
def test_all_but_tiny_models_get_eight_bits(tmp_path, size, config, expected):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(int(size))
    assert usual_quantization(tmp_path) == expected


def test_prepared_weights_are_whole_or_absent_and_follow_their_source(tmp_path):
    source = tmp_path / "model"
    source.mkdir()
    (source / "model.safetensors").write_text("first")

    def write(folder):
        (folder / "weights-0.uqff").touch()

    def fill_the_disk(folder):
        write(folder)
        raise OSError("No space left on device")

    first = PreparedWeights(source, "Q8_0")
    with pytest.raises(OSError, match="No space"):
        first.make(fill_the_disk)
    assert first.files == []
    first.make(write)
    first.make(fill_the_disk)
    assert PreparedWeights(source, "Q8_0").files == first.files != []

    (source / "model.safetensors").write_text("retrained")
    second = PreparedWeights(source, "Q8_0")
    assert second.files == []
    second.make(write)
    assert first.files == []
