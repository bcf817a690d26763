"""Replies of chat completions, written out by hand."""

import json

from tests.support.upstream import Events


def chunk(content=None, finish=None, choice=None, **delta):
    delta |= {"content": content} if content else {}
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish, **(choice or {})}]}


def line(event):
    return f"data: {json.dumps(event)}\n\n"


def said(text, finish="stop", usage=None, **choice):
    return Events([chunk(text), chunk(None, finish, choice) | {"usage": usage}, "[DONE]"])


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


PRICE = {
    "type": "object",
    "properties": {
        "price": {"type": "integer", "description": "in cents", "minimum": 0},
        "note": {"type": "string"},
    },
    "required": ["price"],
}
