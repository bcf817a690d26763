"""Sending a finding's request through an official SDK, to see what an application would get."""

import json
import shlex


def request_of(finding):
    """The URL and the body of a finding's curl command."""
    words = shlex.split(finding["reproduce"])
    return words[2], json.loads(words[-1])


def through_sdk(url, body):
    """The text, calls, stop reason and usage as the SDK reads them. It validates every field."""
    body = dict(body)
    body["streams"] = bool(body.pop("stream", False))
    for route, read in (
        ("/chat/completions", _chat),
        ("/responses", _response),
        ("/v1/messages", _message),
    ):
        if url.endswith(route):
            return read(url.removesuffix(route), **body)
    raise AssertionError(url)


def outcome(finding):
    """What an application that sends a finding's request gets: a reading, or an error."""
    try:
        return through_sdk(*request_of(finding))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _openai(base_url, *, validates=True):
    import openai

    return openai.OpenAI(
        base_url=base_url, api_key="none", max_retries=0, _strict_response_validation=validates
    )


def _reading(text, calls, stop, usage):
    for call_id, _, _ in calls:
        assert call_id, "a call has no id"
    assert len({call[0] for call in calls}) == len(calls), "calls share an id"
    return {"text": text, "calls": [call[1:] for call in calls], "stop": stop, "usage": bool(usage)}


def _chat(base_url, streams, **body):
    from openai.lib.streaming.chat import ChatCompletionStreamState

    with _openai(base_url) as client:
        reply = client.chat.completions.create(**body, stream=streams)
        if streams:
            state = ChatCompletionStreamState()
            for chunk in reply:
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
    [choice] = reply.choices
    assert choice.message.role, "the message has no role"
    calls = []
    for call in choice.message.tool_calls or ():
        assert call.type == "function"
        calls.append((call.id, call.function.name, call.function.arguments))
    return _reading(choice.message.content, calls, choice.finish_reason, reply.usage)


def _response(base_url, streams, **body):
    # Not validated, since the SDK demands bookkeeping fields that OpenAI has not always sent.
    with _openai(base_url, validates=False) as client:
        if streams:
            with client.responses.stream(**body) as events:
                seen = list(events)
            text = "".join(e.delta for e in seen if e.type == "response.output_text.delta")
            reply = seen[-1].response
        else:
            reply = client.responses.create(**body)
            text = reply.output_text
    items = [item for item in reply.output if item.type == "function_call"]
    calls = [(item.call_id, item.name, item.arguments) for item in items]
    return _reading(text, calls, reply.status, reply.usage)


def _message(base_url, streams, **body):
    import anthropic

    extra = {"temperature": body.pop("temperature")} if "temperature" in body else {}
    with anthropic.Anthropic(
        base_url=base_url, api_key="none", max_retries=0, _strict_response_validation=True
    ) as client:
        if streams:
            with client.messages.stream(**body, extra_body=extra) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**body, extra_body=extra)
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
    return _reading(text, calls, reply.stop_reason, reply.usage)
