"""The phrases of error messages that name an option.

An option is spelled differently in Python, on the command line and in pytest. Messages use the
Python spelling, and the other front ends swap in their own with `reword`.
"""

from collections.abc import Mapping
from enum import StrEnum


class Advice(StrEnum):
    """A phrase as a Python caller gets it. Each is too specific to occur by accident."""

    ANY_MODEL = "Pass any_model=True to take it all the same."
    RECORD_MISSING = "To record what is missing, use the cassette in auto mode."
    RERUN_TOOLS = "pass rerun_tools=True to run it again"
    ONE_CASSETTE = "Give only one of record=, replay= and cassette="
    FRESH_WITH_CASSETTE = "fresh=True is for runs with no cassette; use record="
    NEEDS_PRICE = "max_cost= needs a price"
    ONLY_FAILED_NEEDS_OUTPUT = "only_failed=True needs output=, the file of the earlier run"
    EXPLODE_NEEDS_TABLE = "explode= needs a table as output="
    PROVIDER_BATCH = "provider_batch=True"
    PICK_SHEET = "Pick another with sheet=."
    SHEET = "The option sheet="
    MAP_COLUMN = "name it with map="
    CACHE_ELSEWHERE = "Set XDG_CACHE_HOME to a writable folder, or pass cassette=."
    WAIT_LONGER = "A longer wait= would sit it out."
    NAME_ENCODING = 'Name its encoding, as in encoding="latin-1", "cp1252" or "utf-16"'
    AS_TEXT = "The option as_text=True"
    ONE_FILE = "give it with files="
    ONE_VALUE_FOR_ALL_ROWS = "give all rows one value with vars="
    GIVE_INPUT = "Give it text, or files=."
    GIVE_SCHEMA = "needs a JSON Schema or a pydantic class as schema="
    INLINE_SCHEMA = "The text of schema="
    GIVE_BASE_URL = "needs a base_url="
    BASE_URL = "The option base_url="
    API_KEY_ENV = "The option api_key_env="
    PROVIDER_OPTIONS = "The option options="
    ONE_MODEL = "base_url= and api_key_env= take one model"
    NAME_KEY_VARIABLE = "Set its variable, or name another with api_key_env=."
    PASS_PROFILES_FILE = "Pass it as profiles_file="
    SEND_WORD = "To send that word to a model, use the recipe 'ask' on:"
    NAME_MODEL = "name it again as the model:"
    PICK_MODEL = "Pick a better one with model="
    FREE_PORT = "Port 0 picks a free port."


Wording = Mapping[Advice, str]
"""A front end's own versions of the phrases."""


def reword(message: str, wording: Wording) -> str:
    """Replace each phrase in `message` with its version in `wording`."""
    for advice, own in wording.items():
        message = message.replace(advice, own)
    return message
