"""A seeded server that fails in every way. Its right answer is the prompt in capitals."""

import os
import random
from collections import Counter

from tests.support.upstream import Drop, Events, Failure, Hang, Raw, Reply

CALLS = int(os.environ.get("FAULT_CALLS", "750"))
SOAK_ROWS = int(os.environ.get("SOAK_ROWS", "1000"))


def stormy(seed, hangs=0.01):
    attempts = Counter()

    def step(request):
        right = request.prompt.upper()
        attempts[right] += 1
        chance = random.Random(f"{seed} {right} {attempts[right]}")
        faults = [
            *(Drop(), Failure(429), Failure(500), Failure(529), Reply(right, cut=True)),
            *(Reply(right[:3], stop="length"), Reply(""), Raw(chance.randbytes(40))),
            *(Raw("<html>", "text/html"), Raw({"choices": [], "content": 1})),
            *(Events(["{"]), Events([])),
        ]
        roll = chance.random()
        return Hang() if roll < hangs else chance.choice(faults) if roll < 0.5 else Reply(right)

    return step
