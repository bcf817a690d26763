"""Who answers when neither the run nor any setting names a model."""

from relaycli.config.model import Config
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.engine.front_end import FrontEnd
from relaycli.models.backends.registry import DEMO_TARGET


def demo_target(front_end: FrontEnd) -> str:
    """Return the demo model, and tell the user."""
    front_end.note(
        advised(
            f"Using {DEMO_TARGET}, a demo-sized model. ",
            Advice.PICK_MODEL,
            ", with RELAY_MODEL or as the default in relay.yaml.",
        )
    )
    return DEMO_TARGET


def no_model_error(config: Config) -> UsageError:
    """Make the error for work that the demo model would get wrong. It lists the alternatives."""
    from relaycli.project.offers import find_offers, offer_lines

    lines = "".join(f"\n  {line}" for line in offer_lines(find_offers(config.profiles)))
    found = f"This machine has:{lines}" if lines else "No login, key or local server was found."
    for_good = "run `relay profiles --default TARGET`"
    if config.files:
        for_good = f"set `default` in {config.files[-1]}"
    ways = advised(Advice.NAME_A_MODEL, f" or RELAY_MODEL, or {for_good}.")
    return UsageError(advised("No model is configured. ", ways, f"\n{found}"))
