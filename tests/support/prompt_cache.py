"""A scripted server with a prompt cache, by the rules that Anthropic and OpenAI document.

A token is four characters. An entry can be read only once the reply that writes it has begun.
"""

import json
import threading
import time
from dataclasses import dataclass, replace

from tests.support.sdk_types import assert_valid
from tests.support.upstream import Failure, Raw, Reply, new_id

LEAST_TOKENS, MOST_MARKS, LOOKBACK = 1024, 4, 20
MARKS = ("cache_control", "prompt_cache_breakpoint")


@dataclass
class Place:
    """The prompt up to the end of one block."""

    prefix: str
    is_marked: bool
    ends_message: bool

    @property
    def tokens(self):
        return len(self.prefix) // 4


def places(body):
    holders = [{"role": "tools", "content": body.get("tools", [])}]
    holders += [{"role": "system", "content": body["system"]}] if "system" in body else []
    prefix, found = "", []
    for holder in holders + (body.get("messages") or body["input"]):
        content = holder.get("content") or []
        blocks = [{"text": content}] if isinstance(content, str) else content
        rest = {name: value for name, value in holder.items() if name not in ("content", "type")}
        prefix += json.dumps(rest)
        for number, block in enumerate(blocks, 1):
            assert block.get("text", "-").strip(), "a text block is blank"
            bare = {name: value for name, value in block.items() if name not in MARKS}
            prefix += block.get("text") or json.dumps(bare)
            found.append(Place(prefix, bare != block, number == len(blocks)))
    return found


class CachingServer:
    """A step for the scripted server. `rules` is "anthropic", "gpt-5.6" or "automatic"."""

    def __init__(self, rules, answer=lambda request: Reply("Fine."), delay=0.05):
        self.rules, self.answer, self.delay = rules, answer, delay
        self.usages = []  # (plain, read, written)
        self.output_tokens = 0
        self._entries = set()
        self._lock = threading.Lock()

    @property
    def share_of_plain_price(self):
        write = 1 if self.rules == "automatic" else 1.25
        paid = sum(plain + 0.1 * read + write * written for plain, read, written in self.usages)
        return paid / sum(map(sum, self.usages))

    @property
    def writers(self):
        return sum(written > 0 for *_, written in self.usages)

    def __call__(self, request):
        if not (self.rules == "anthropic" and request.path.endswith("completions")):  # A router.
            assert_valid(request, streams=bool(request.body.get("stream")))
        if sum(place.is_marked for place in places(request.body)) > MOST_MARKS:
            return Failure(400, "A maximum of 4 blocks with cache_control may be provided")
        usage = self.use(request.body)
        reply = self.answer(request).for_request(request)
        with self._lock:
            self.output_tokens += len(reply.text + json.dumps([a for _, a in reply.calls])) // 4
        return Raw(self._body(request, reply, *usage))

    def use(self, body):
        """Read and write the cache for one request. Return its plain, read and written tokens."""
        found = places(body)
        readable, written = self._readable_and_written(body, found)
        with self._lock:
            read = max((len(p) // 4 for p in readable if p in self._entries), default=0)
        written = [prefix for prefix in written if len(prefix) // 4 >= LEAST_TOKENS]
        new = max([read, *(len(prefix) // 4 for prefix in written)]) - read
        usage = found[-1].tokens - read - new, read, new
        time.sleep(self.delay)
        with self._lock:
            self._entries.update(written)
            self.usages.append(usage)
        return usage

    def _readable_and_written(self, body, found):
        if self.rules == "automatic":
            whole = found[-1].prefix
            steps = [whole[:end] for end in range(512, len(whole), 512)]
            return steps, steps
        if self.rules == "gpt-5.6":
            is_explicit = body.get("prompt_cache_options", {}).get("mode") == "explicit"
            found[-1] = replace(found[-1], is_marked=found[-1].is_marked or not is_explicit)
            readable = [p for p in found if p.is_marked or (p.ends_message and not is_explicit)]
        else:
            marks = [at for at, place in enumerate(found) if place.is_marked]
            readable = [p for at in marks for p in found[max(at - LOOKBACK, 0) : at + 1]]
        return [p.prefix for p in readable], [p.prefix for p in found if p.is_marked]

    def _body(self, request, reply, plain, read, written):
        head = {"id": new_id("reply"), "model": request.body["model"]}
        calls = [(new_id("call"), name, arguments) for name, arguments in reply.calls]
        if request.path.endswith("messages"):
            blocks = [{"type": "text", "text": reply.text}] if reply.text else []
            blocks += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
            usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
            return head | {
                "type": "message",
                "role": "assistant",
                "content": blocks,
                "stop_reason": "tool_use" if calls else "end_turn",
                "usage": usage | {"input_tokens": plain, "output_tokens": 2},
            }
        sent, details = plain + read + written, {"cached_tokens": read}
        details |= {} if self.rules == "automatic" else {"cache_write_tokens": written}
        functions = [(i, {"name": n, "arguments": json.dumps(a)}) for i, n, a in calls]
        if request.path.endswith("responses"):
            content = [{"type": "output_text", "text": reply.text}]
            items = [{"type": "function_call", "call_id": i, **f} for i, f in functions]
            return head | {
                "output": items or [{"type": "message", "role": "assistant", "content": content}],
                "usage": {
                    "input_tokens": sent,
                    "output_tokens": 2,
                    "input_tokens_details": details,
                },
            }
        message = {
            "content": reply.text,
            "tool_calls": [{"id": i, "function": f} for i, f in functions],
        }
        return head | {
            "choices": [{"message": message, "finish_reason": "tool_calls" if calls else "stop"}],
            "usage": {
                "prompt_tokens": sent,
                "completion_tokens": 2,
                "prompt_tokens_details": details,
            },
        }
