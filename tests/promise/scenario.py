"""Drawing a seed's recipe, rows, options and mishaps."""

import random
from dataclasses import dataclass, field, fields

from tests.promise.model import short
from tests.promise.recipes import RECIPES
from tests.promise.reference import expected
from tests.promise.rows import draw_edit, draw_rows


@dataclass
class Scenario:
    seed: int
    recipe_name: str
    rows: list = field(default_factory=list)

    # Options
    format: str = "csv"
    jobs: int = 1
    temperature: float | None = None
    cassette: bool = False
    masks: bool = False
    budget: float | None = None  # In calls at the full price.
    provider_batch: bool = False
    agreement: bool = False
    only_failed: bool = False
    pack: int | None = None
    where: bool = False  # A condition that every row meets, also in an earlier output.
    html: bool = False

    # Mishaps
    kill_at: int | None = None  # The number of a request in its run.
    full_disk_at: int | None = None
    file_size_limit: int | None = None  # Once the disk is full.
    two_at_once: bool = False
    edited_rows: list = field(default_factory=list)
    rate_limited: list = field(default_factory=list)  # Prompts, each of which meets this once.
    cut_at_cap: list = field(default_factory=list)
    broken_off: list = field(default_factory=list)

    @property
    def recipe(self):
        return RECIPES[self.recipe_name]

    def __str__(self):
        lines = [f"To repeat: PROMISE_FIRST_SEED={self.seed} PROMISE_SEEDS=1 pytest tests/promise"]
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            if value is None or value is False or value == []:
                continue
            if isinstance(value, list):
                lines += [f"{name}:", *(f"  {short(str(item))}" for item in value)]
            else:
                lines.append(f"{name}: {value}")
        return "\n".join(lines)


def draw(seed):
    """Recipes take turns, so that a few seeds in a row have them all."""
    scenario = Scenario(seed, list(RECIPES)[seed % len(RECIPES)])
    scenario.rows = draw_rows(dice(seed, "rows"), long="split" in scenario.recipe.settings)
    draw_options(scenario)
    draw_mishaps(scenario)
    return scenario


def dice(seed, purpose):
    """Each choice has dice of its own, so that adding one leaves the others as they are."""
    return random.Random(f"{purpose} {seed}")


def happens(seed, purpose, chance):
    return dice(seed, purpose).random() < chance


def draw_options(scenario):
    seed, refused = scenario.seed, scenario.recipe.refuses

    def takes(option, chance):
        return option not in refused and happens(seed, option, chance)

    scenario.format = dice(seed, "format").choice(["csv", "jsonl"])
    scenario.jobs = dice(seed, "jobs").choice([1, 2, 4])
    if takes("temperature", 0.6):
        scenario.temperature = dice(seed, "heat").choice([0.0, 0.7])
    scenario.cassette = takes("cassette", 0.35)
    scenario.masks = takes("masks", 0.35)
    scenario.agreement = takes("agreement", 0.3)  # Its imports take seconds.
    if not scenario.agreement:
        scenario.provider_batch = takes("provider_batch", 0.25)
        scenario.only_failed = takes("only_failed", 0.3)
        scenario.where = takes("where", 0.3)
        if takes("pack", 0.35):
            scenario.pack = dice(seed, "pack size").choice([2, 3, 25])
    scenario.html = takes("html", 0.3)
    if takes("budget", 0.25):
        calls = expected(scenario, scenario.rows).most_calls.total()
        # Half a call more, so that no rounding decides whether it is spent.
        least = 6 if scenario.pack else 1  # A pack's input alone is priced as several calls.
        scenario.budget = max(int(calls * dice(seed, "share").uniform(0.2, 0.7)), least) + 0.5


def draw_mishaps(scenario):
    seed = scenario.seed
    prompts = sorted(expected(scenario, scenario.rows).most_calls)

    def some_prompts(purpose):
        return dice(seed, purpose).sample(prompts, 1 + len(prompts) // 4)

    if happens(seed, "kill", 0.4):
        # A provider's batch takes four requests: to upload, create, poll and fetch.
        last = 4 if scenario.provider_batch else len(prompts)
        scenario.kill_at = dice(seed, "kill_at").randint(1, last)
    if happens(seed, "full disk", 0.2):
        scenario.full_disk_at = dice(seed, "full_disk_at").randint(1, 1 + len(prompts) // 3)
        scenario.file_size_limit = dice(seed, "file_size_limit").choice([0, 300, 2000])
    scenario.two_at_once = happens(seed, "two_at_once", 0.25)
    if happens(seed, "edit", 0.3):
        scenario.edited_rows = draw_edit(dice(seed, "edited_rows"), scenario.rows)
        scenario.where = False  # It would keep the lines of the rows that are gone.
    if happens(seed, "rate limit", 0.3):
        scenario.rate_limited = some_prompts("rate_limited")
    if happens(seed, "cap", 0.25):
        scenario.cut_at_cap = some_prompts("cut_at_cap")
    if happens(seed, "break", 0.25) and not scenario.provider_batch:  # A batch has no streams.
        scenario.broken_off = some_prompts("broken_off")
