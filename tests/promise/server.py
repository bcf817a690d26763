"""A provider that answers as `model.py` does, stages a scenario's faults, and keeps a ledger."""

import json
import socket
import threading
from collections import defaultdict
from typing import NamedTuple

from tests.promise.model import AS_A_PART, answer, prompt_of
from tests.support.batch_services import OpenAIBatches
from tests.support.command import wait_until
from tests.support.packs import packed_value, prompts_in
from tests.support.upstream import Drop, Failure, Reply

# The list prices, since a program's calls are priced by those.
MODEL = "gpt-4o-mini"
COSTS = {"input_per_1m": 0.15, "output_per_1m": 0.6}
# Every reply of the scripted server reports 100 tokens in and 7 out.
CALL_USD = (100 * COSTS["input_per_1m"] + 7 * COSTS["output_per_1m"]) / 1e6


class Call(NamedTuple):
    """A line of the ledger."""

    prompt: str
    temperature: float | None
    usd: float
    ending: str  # "whole", "cut at cap" or "broken off"
    is_billed: bool = True  # Each row of a pack has a line, and the first has the bill.


class Server(OpenAIBatches):
    def __init__(self, scenario):
        super().__init__()
        self.ledger = []
        self.delay = 0
        self._faults = defaultdict(list)
        for fault, prompts in [
            ("rate limited", scenario.rate_limited),
            ("broken off", scenario.broken_off),
            ("cut at cap", scenario.cut_at_cap),
        ]:
            for prompt in prompts:
                self._faults[prompt].append(fault)
        self._guard = threading.RLock()
        self._connections = set()
        self.on_request(None, None)
        self.script(self._reply)
        self.after = dict.fromkeys(["upload", "status", "results"], self._count_request)
        self.after["create"] = self._bill_batch

    def on_request(self, number, action):
        """Call `action` before the reply to that request from here on. It may give another step."""
        self._requests_left, self._action = number, action

    def settle(self):
        """Wait until all that a dead process had sent is in the ledger."""
        # Connections are accepted in order, so once this one is answered none is waiting.
        with socket.create_connection(self.server_address) as probe:
            probe.shutdown(socket.SHUT_WR)
            probe.recv(1)
        wait_until(lambda: not self._connections)

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self._connections.discard(request)
        super().shutdown_request(request)

    def end(self, batch):
        with self._guard:
            if not batch.ending:
                super().end(batch)

    def _bill_batch(self):
        """A batch is paid for once it exists, whether or not anybody collects it."""
        for batch in list(self.batches.values()):
            self.end(batch)
        return self._count_request()

    def _count_request(self):
        with self._guard:
            if self._requests_left is None:
                return None
            self._requests_left -= 1
            if self._requests_left > 0:
                return None
        return self._action()

    def _reply(self, request):
        prompt = prompt_of(request.body["messages"])
        pack = prompts_in(prompt.removesuffix(AS_A_PART))
        if pack and prompt.endswith(AS_A_PART):
            pack = {number: each + AS_A_PART for number, each in pack.items()}
        prompts = list(pack.values()) if pack else [prompt]
        is_batched = not request.headers
        with self._guard:
            faults = next(filter(None, (self._faults[each] for each in prompts)), None)
            ending = faults.pop(0) if faults else "whole"
            if ending != "rate limited":
                usd = CALL_USD / 2 if is_batched else CALL_USD
                temperature = request.body.get("temperature")
                for index, each in enumerate(prompts):
                    self.ledger.append(Call(each, temperature, usd, ending, index == 0))
        if not is_batched and isinstance(self._count_request(), Drop):
            return Drop()
        if pack:
            return self._step({n: packed_value(answer(each)) for n, each in pack.items()}, ending)
        return self._step(answer(prompt), ending)

    def _step(self, text, ending):
        if ending == "rate limited":
            return Failure(429, headers={"retry-after-ms": "1"})
        if not isinstance(text, str):
            text = json.dumps(text)
        if ending == "cut at cap":
            return Reply(text[:9], stop="length")
        return Reply(text, cut=ending == "broken off", delay=self.delay)
