"""Checking what a whole reply holds against what was asked for, in any format.

Only what no model could cause on a sound server counts here.
"""

import re
from contextlib import suppress

from relaycli.conformance.findings import quoted
from relaycli.conformance.replies import defects
from relaycli.conformance.replies.raw import RawCall, RawReply, part, parts, string
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.core.reasoning import split_reasoning
from relaycli.core.stop_reasons import stop_kind
from relaycli.core.types import ModelTool
from relaycli.models.layers.text_calls import calls_in_text, markup_start
from relaycli.models.wire.members import count
from relaycli.models.wire.reading import parse_arguments

TOKEN_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

# The last two are how tokenizers spell a space, before their tokens are decoded.
_CONTROL_TOKEN = re.compile(
    r"<[|\uff5c][\w\u2581 -]{1,40}[|\uff5c]>|<(start|end)_of_turn>|<eos>|</s>\s*$"
    r"|\u0120\w+\u0120|\u2581\w+\u2581"
)
# A model may write a few tokens of white space, which servers trim.
_MAX_BLANK_TOKENS = 16
_MAX_CHARACTERS_PER_TOKEN = 6
_SMALL_LIMIT = 64


class Asked:
    """What a request's body asks for."""

    def __init__(self, body: JsonObject) -> None:
        self.text = json_text(body)
        self.tools = [_read_tool(tool) for tool in parts(body, "tools")]
        self.limit = next(filter(None, (count(body, name) for name in TOKEN_LIMIT_FIELDS)), None)
        self.streams = bool(body.get("stream"))
        choice = string(body, "tool_choice") or string(part(body, "tool_choice"), "type")
        self.names_tool = choice in ("function", "tool")
        self.forces_call = self.names_tool or choice in ("required", "any")
        self.forbids_calls = choice == "none"

    @property
    def where(self) -> str:
        """Words for evidence, since many defects show only in a stream or only outside one."""
        return "in a stream" if self.streams else "unstreamed"

    def tool(self, name: str) -> ModelTool | None:
        """Return the offered tool of this name."""
        return next((tool for tool in self.tools if tool.name == name), None)


def _read_tool(tool: JsonObject) -> ModelTool:
    fields = part(tool, "function") or tool
    schema = part(fields, "parameters") or part(fields, "input_schema")
    return ModelTool(name=string(fields, "name"), input_schema=schema)


def check_content(asked: Asked, reply: RawReply) -> None:
    """Add the findings about a reply's text, calls and stop reason."""
    is_cut = stop_kind(reply.stop_reason) == "limit"
    if not _check_text_for_call(asked, reply, is_cut):
        _check_text(asked, reply)
        _check_ending(asked, reply)
    for call in reply.calls:
        if not (is_cut and call is reply.calls[-1]):
            _check_name(asked, reply, call)
            _check_arguments(asked, reply, call)
    ids = [call.id for call in reply.calls]
    if not all(ids):
        reply.note(defects.BAD_CALL_ID, "a call has no id")
    elif len(set(ids)) < len(ids):
        reply.note(defects.BAD_CALL_ID, f"two calls of one reply have the id {quoted(ids[-1])}")


def _check_text_for_call(asked: Asked, reply: RawReply, is_cut: bool) -> bool:
    """Note a call that was left in the text. Return whether the text is an attempt at one."""
    if not asked.tools or reply.calls:
        return False
    _, text = split_reasoning(reply.text)
    start = markup_start(text)
    is_marked = start is not None
    if is_cut or asked.forbids_calls:
        return is_marked
    is_readable = calls_in_text(text, asked.tools, "") is not None
    # Left to choose, a weak model may botch the markup or leave it out.
    is_servers_fault = is_marked and is_readable
    if asked.forces_call:
        is_servers_fault = is_marked or is_readable
    if is_servers_fault:
        evidence = f"{asked.where}, a call came as text: {quoted(text[start:])}"
        finding = defects.CALL_AS_TEXT.found(evidence)
        if is_readable:
            finding = finding.worked_around("relay reads it from there")
        reply.findings.append(finding)
    return is_marked or is_servers_fault


def _check_text(asked: Asked, reply: RawReply) -> None:
    _, answer = split_reasoning(reply.text, asked.text)
    if answer != reply.text:
        reply.note(defects.REASONING_IN_TEXT, f"{asked.where}, the text is {quoted(reply.text)}")
    token = _CONTROL_TOKEN.search(answer)
    if token and token[0] not in asked.text:
        around = answer[max(token.start() - 20, 0) :]
        reply.note(defects.CONTROL_TOKENS_IN_TEXT, f"{asked.where}, it has {quoted(around)}")


def _check_ending(asked: Asked, reply: RawReply) -> None:
    kind, reason = stop_kind(reply.stop_reason), quoted(reply.stop_reason)
    is_empty = not (reply.text or reply.calls or reply.has_other_output)
    if kind == "calls" and not (reply.calls or reply.has_other_output):
        reply.note(defects.CALL_LOST, f"{asked.where}, the stop reason {reason} came with no call")
    elif kind == "finished" and is_empty and (reply.output_tokens or 0) > _MAX_BLANK_TOKENS:
        # Beside tools, it takes a weak model to bring this about.
        defect = defects.CALL_SWALLOWED if asked.tools else defects.OUTPUT_LOST
        reply.note(defect, f"{reply.output_tokens} tokens came to no text and no call")
    # Responses have no reason for calls, and OpenAI itself gives `stop` for a named tool.
    may_stop = reply.stop_reason == "completed" or asked.names_tool
    if reply.calls and kind == "finished" and not may_stop:
        evidence = f"{asked.where}, a reply with a call has the stop reason {reason}"
        reply.note(defects.CALLS_NOT_ANNOUNCED, evidence)


def _check_name(asked: Asked, reply: RawReply, call: RawCall) -> None:
    name = call.name
    if asked.tool(name):
        return
    # A weak model may make a name up, but it would be a plain one.
    is_plain = re.fullmatch(r"[\w -]+", name)
    holds_offered = any(tool.name and tool.name in name for tool in asked.tools)
    is_repeated = any(name == tool.name * 2 for tool in asked.tools)
    if not name or is_repeated or _CONTROL_TOKEN.search(name) or (holds_offered and not is_plain):
        reply.note(defects.DAMAGED_NAME, f"{asked.where}, a call has the name {json_text(name)}")


def _check_arguments(asked: Asked, reply: RawReply, call: RawCall) -> None:
    with suppress(ValueError):
        if isinstance(parse_json(call.arguments), dict):
            return
    said = f"{asked.where}, the arguments are {quoted(call.arguments)}"
    if not call.arguments.strip():
        tool = asked.tool(call.name)
        needs_some = tool and tool.input_schema.get("required")
        defect = defects.EMPTY_ARGUMENTS if needs_some else defects.ODD_ARGUMENTS
        reply.note(defect, f"{asked.where}, the arguments are an empty string")
    elif isinstance(parse_arguments(call.arguments), dict):
        reply.note(defects.ODD_ARGUMENTS, said)
    elif _is_at_limit(asked.limit, reply.output_tokens, call.arguments):
        ending = f"at a limit of {asked.limit} tokens, with the reason {quoted(reply.stop_reason)}"
        reply.note(defects.CUT_CALL_HIDDEN, f"{said}: cut {ending}")
    else:
        reply.note(defects.BROKEN_ARGUMENTS, f"{said}, which is not a JSON object")


def _is_at_limit(limit: int | None, tokens: int | None, written: str) -> bool:
    """Whether the token limit explains why `written` is unfinished."""
    if not limit:
        return False
    if tokens == limit:
        return True
    return limit <= _SMALL_LIMIT and len(written) <= limit * _MAX_CHARACTERS_PER_TOKEN
