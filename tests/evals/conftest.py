import json
from pathlib import Path

import pytest

from tests.support.upstream import Failure, Reply

SCHEMA = {
    "type": "object",
    "properties": {"label": {"enum": ["bug", "question"]}, "reason": {"type": "string"}},
    "required": ["label"],
}


def labeller(request):
    """`big` is right but for ticket 1, and `small` says bug. The judge dislikes ticket 2."""
    model, prompt = request.body["model"], request.prompt
    if model == "judge":
        is_rude = "about ticket 2:" in json.loads(prompt)["answer"]
        return Reply(value={"reason": "Rude." if is_rude else "Fine.", "pass": not is_rude})
    if model == "small" and "ticket 3:" in prompt:
        return Failure(400, "Too hard.")
    is_question = model == "big" and "?" in prompt and "ticket 1:" not in prompt
    return Reply(value={"label": "question" if is_question else "bug", "reason": f"about {prompt}"})


@pytest.fixture
def configure(upstream, monkeypatch):
    """Writes 20 cases, half of them questions, and a profiles file with these recipe settings."""
    upstream.script(labeller)
    tickets = (
        f"ticket {n}: why?, Question " if n % 2 else f"ticket {n}: it broke,BUG" for n in range(20)
    )
    Path("cases.csv").write_text("\n".join(["input,Label", *tickets, "unlabelled,"]))

    def configure(**recipe):
        server = {"provider": "ollama", "base_url": upstream.url}
        profiles = {
            name: server | {"model": name, "costs": {"input_per_1m": usd, "output_per_1m": 0}}
            for name, usd in (("small", 10), ("big", 100), ("judge", 1000))
        }
        first = {"prompt": "{{ input }}", "schema": SCHEMA} | recipe
        recipes = {"v1": first, "v2": first | {"prompt": "Label: {{ input }}"}}
        Path("relay.yaml").write_text(json.dumps({"profiles": profiles, "recipes": recipes}))

    configure()
    return configure
