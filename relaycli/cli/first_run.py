"""The question of a first run: which model is to answer from now on."""

from relaycli.cli.questions import ask_line
from relaycli.cli.render import output
from relaycli.config.model import Config
from relaycli.config.targets import target_fault
from relaycli.config.user_default import own_file, save_default, saved_default
from relaycli.core.errors import UsageError
from relaycli.project.offers import Offer, find_offers, offer_lines


def obtain_default(config: Config) -> str:
    """Ask the user for a default model, and save it. Raises `UsageError` if they give none."""
    # A profiles file that was named is used alone, so the earlier answer is not among `config`.
    earlier = saved_default()
    if earlier and not target_fault(earlier, config.profiles):
        output.note(f"Using {earlier}, your default.")
        return earlier
    output.note("No model is configured yet. Looking for what this machine has…", None)
    offers = sorted(find_offers(config.profiles), key=lambda offer: not offer.is_complete)
    target = _ask(offers, config)
    if not earlier:
        try:
            save_default(target, own_file())
            output.note(f"Saved in {own_file()}. `relay profiles --default TARGET` changes it.\n")
        except UsageError as error:
            output.warn(f"It answers this time only. {error}\n")
    return target


def _ask(offers: list[Offer], config: Config) -> str:
    numbered: dict[str, str] = {}
    for offer, line in zip(offers, offer_lines(offers), strict=True):
        number = ""
        if offer.is_complete:
            number = str(len(numbered) + 1)
            numbered[number] = offer.target
        output.note(f"{number:>3}  {line}", None)
    if not offers:
        output.note("It has no login, key or local server.", None)
    while True:
        # Enter alone picks nothing: it could be a paid model, or a long download.
        answer = ask_line("Which is to be your default? Type a number, or PROVIDER:MODEL:")
        if not answer:
            raise UsageError("No model was chosen, so nothing was sent.")
        if answer in numbered:
            return numbered[answer]
        fault = target_fault(answer, config.profiles)
        if not fault:
            return answer
        output.warn(f"There is no number {answer}." if answer.isdecimal() else f"Sorry, {fault}")
