"""Jobs of several steps, and long inputs."""

import json
import urllib.request
from pathlib import Path

from tests.benchmarks.growth import tenfold
from tests.benchmarks.measuring import BENCH, RELAY, measure, report, target
from tests.support.reader import contract, write_pdf

LABEL = {
    "type": "object",
    "properties": {"label": {"enum": ["billing", "bug"]}},
    "required": ["label"],
}
# The server calls every row `billing`, so the condition is on a cell. It holds for half of them.
STEPS = [
    {"name": "kind", "prompt": "Classify: {{ input }}", "schema": LABEL},
    {"name": "problem", "prompt": "What went wrong? {{ input }}", "when": "is_paying"},
    {"name": "danish", "prompt": "In Danish: {{ problem }} ({{ id }})"},
    {
        "name": "digest",
        "prompt": "Sum up {{ customer }}: {{ input }}",
        "group_by": "customer",
        "vars": {"input": "{{ danish }}"},
    },
]
# For 2,000 rows: one call each, two more for half of them, and one for each of 100 groups.
STEPS_CALLS = 2000 + 2 * 1000 + 100
TEXT = {"schema": {"label": "string"}}
OPERATIONS = [
    {"type": "map", "prompt": "Classify: {{ input.input }}", "output": TEXT},
    {"type": "code_filter", "code": "def transform(row): return row['is_paying']"},
    {"type": "map", "prompt": "What went wrong? {{ input.input }}", "output": TEXT},
    {"type": "map", "prompt": "In Danish: {{ input.label }} ({{ input.id }})", "output": TEXT},
    {
        "type": "reduce",
        "reduce_key": "customer",
        "prompt": "Sum up {{ inputs[0].customer }}: {{ inputs | join('\n\n', 'label') }}",
        "output": TEXT,
    },
]


def tickets(count):
    return [
        {"id": n, "customer": f"c{n // 20}", "is_paying": n % 2, "input": f"Ticket {n} of {count}"}
        for n in range(count)
    ]


def job_of(count, url, jobs):
    Path("job.yaml").write_text(json.dumps({"steps": STEPS}))
    Path("tickets.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in tickets(count)))
    each = ["--each", "tickets.jsonl", "-j", jobs, "-o", f"digests-{count}.csv"]
    return measure(RELAY, "run", "job.yaml", *each, *target(url))


def totals(url):
    with urllib.request.urlopen(f"{url}/totals", b"{}") as reply:
        return json.load(reply)


def steps(url):
    slow = url.replace("/v1", "/delay/250/v1")
    totals(url)
    ours, our_totals = job_of(2000, slow, 32), totals(url)

    Path("tickets.json").write_text(json.dumps(tickets(2000)))
    names = [f"step{number}" for number in range(len(OPERATIONS))]
    pipeline = {
        "default_model": "openai/gpt-4o-mini",
        "default_lm_api_base": slow,
        "datasets": {"rows": {"type": "file", "path": "tickets.json"}},
        "operations": [{"name": n} | each for n, each in zip(names, OPERATIONS, strict=True)],
        "pipeline": {
            "steps": [{"name": "all", "input": "rows", "operations": names}],
            "output": {"type": "file", "path": "digests.json"},
        },
    }
    Path("pipeline.yaml").write_text(json.dumps(pipeline))
    [tokenizers] = BENCH.glob("docetl/lib/*/site-packages/litellm/litellm_core_utils/tokenizers")
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "TIKTOKEN_CACHE_DIR": str(tokenizers)}
    command = BENCH / "docetl/bin/docetl", "run", "pipeline.yaml", "--max-threads", 32
    theirs, their_totals = measure(*command, OPENAI_API_KEY="none", **offline), totals(url)
    work = "Four steps on 2,000 rows at 250 ms, beside the ideal"
    report(work, ours.seconds, STEPS_CALLS * 0.25 / 32, "s", least=0.9)
    report("The same, beside DocETL", ours.seconds, theirs.seconds, "s")
    report("The same: calls", our_totals[0], their_totals[0], "calls", most=1)
    report("The same: requests' size", our_totals[1] / 1e6, their_totals[1] / 1e6, "MB", most=1)


def groups(url):
    runs = [job_of(count, url, 64) for count in (10_000, 100_000)]
    tenfold("Four steps with a group on 100,000 rows, beside 10,000", *runs)


def long_input(url):
    for pages in (300, 3000):
        write_pdf(f"{pages}.pdf", contract(pages, seed=pages)[0])
    for form, accepts in (("text", []), ("PDFs", ["pdf"])):
        model = {"provider": "openai-compatible", "model": "m", "base_url": url, "accepts": accepts}
        Path("long.yaml").write_text(json.dumps({"default": "m", "profiles": {"m": model}}))
        command = RELAY, "run", "summarise", "--split", "10 pages", "--profiles", "long.yaml"
        small, large = (measure(*command, "-f", f"{pages}.pdf") for pages in (300, 3000))
        work = f"3,000 pages in parts, as {form}, beside 300"
        report(f"{work}: time", large.seconds, small.seconds, "s", most=10)
        report(f"{work}: memory", large.megabytes, small.megabytes, "MB", most=10)
