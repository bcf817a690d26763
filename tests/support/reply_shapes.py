"""The JSON Schemas of replies that `relay conformance` checks, from the official SDKs' types."""

import json
import types
import typing

from pydantic import BaseModel

# Of the members of a union, only those that a probe can bring about are described.
DESCRIBED = {
    *("function", "message", "function_call", "reasoning", "output_text", "refusal"),
    *("summary_text", "reasoning_text", "text", "thinking", "redacted_thinking", "tool_use"),
    *("text_delta", "input_json_delta", "thinking_delta", "signature_delta"),
    *("message_start", "message_delta", "message_stop"),
    *("content_block_start", "content_block_delta", "content_block_stop"),
    *(f"response.{name}" for name in ("created", "in_progress", "completed", "incomplete")),
    *(f"response.{name}.added" for name in ("output_item", "content_part")),
    *(f"response.{name}.done" for name in ("output_item", "content_part")),
    *(f"response.{name}.delta" for name in ("output_text", "function_call_arguments")),
    *(f"response.{name}.done" for name in ("output_text", "function_call_arguments")),
}
# A response repeats its request's settings. Of those, only their presence is checked.
ECHOES = {
    *("tools", "tool_choice", "instructions", "text", "reasoning", "prompt", "metadata"),
    *("service_tier", "prompt_cache_retention", "prompt_cache_options", "truncation"),
}
PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def alternatives(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return alternatives(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [each for argument in arguments for each in alternatives(argument)]
    if hasattr(annotation, "__value__"):  # An alias.
        return alternatives(annotation.__value__)
    return [annotation]


def is_model(annotation):
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)


def fields_of(model):
    model.model_rebuild()
    return {field.alias or name: field for name, field in model.model_fields.items()}


def tag_of(model):
    field = fields_of(model).get("type")
    return field and next(iter(typing.get_args(field.annotation)), None)


def json_type(annotation):
    origin = typing.get_origin(annotation)
    if origin is typing.Literal:
        return PLAIN[type(typing.get_args(annotation)[0])]
    if origin is dict or is_model(annotation):
        return "object"
    return "array" if origin is list else PLAIN.get(annotation)


class Shapes(dict):
    """Schemas by name. Their keywords each apply to one JSON type, so unions need no `anyOf`."""

    def of(self, annotation, vendor):
        options = alternatives(annotation)
        kinds = list(dict.fromkeys(map(json_type, options)))
        if None in kinds:
            return {}
        schema = {"type": kinds[0] if len(kinds) == 1 else kinds}
        given = [each for each in options if each is not type(None)]
        if all(typing.get_origin(each) is typing.Literal for each in given):
            values = [value for each in given for value in typing.get_args(each)]
            return {"enum": values + [None] * ("null" in kinds)}
        for each in given:
            if typing.get_origin(each) is list:
                schema["items"] = self.of(typing.get_args(each)[0], vendor)
        models = list(filter(is_model, given))
        if len(models) == 1:
            schema |= self.reference(models[0], vendor)
        elif models and all(map(tag_of, models)):
            described = [model for model in models if tag_of(model) in DESCRIBED]
            schema["required"] = ["type"]
            schema["byType"] = {tag_of(m): self.reference(m, vendor) for m in described}
        return schema

    def reference(self, model, vendor):
        name = f"{model.__module__.rpartition('.')[2]}.{model.__name__}"
        name = f"{vendor}.{name}"
        if name not in self:
            fields = fields_of(model)
            skipped = ECHOES if model.__name__ == "Response" else {"service_tier", "logprobs"}
            self[name] = {}
            self[name] = {
                "required": [key for key, field in fields.items() if field.is_required()],
                "properties": {
                    key: self.of(field.annotation, vendor)
                    for key, field in fields.items()
                    if key not in skipped
                },
            }
        return {"$ref": f"#/$defs/{name}"}


def reply_shapes():
    from anthropic.types import Message, RawMessageStreamEvent
    from openai.types.chat import ChatCompletion, ChatCompletionChunk
    from openai.types.responses import Response, ResponseStreamEvent

    shapes = Shapes()
    roots = {
        "chat": shapes.of(ChatCompletion, "openai"),
        "chat-event": shapes.of(ChatCompletionChunk, "openai"),
        "responses": shapes.of(Response, "openai"),
        "responses-event": shapes.of(ResponseStreamEvent, "openai"),
        "messages": shapes.of(Message, "anthropic"),
        "messages-event": shapes.of(RawMessageStreamEvent, "anthropic"),
    }
    lines = [f" {json.dumps(name)}: {json.dumps(each)}" for name, each in (roots | shapes).items()]
    note = "Written by `make generate` from the types of the openai and anthropic packages."
    return f'{{"$comment": "{note}", "$defs": {{\n' + ",\n".join(lines) + "\n}}\n"
