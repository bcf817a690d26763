"""Advice: the parts of a message that name an option.

A phrase marks an option as `{max_cost}`, or with a value as `{fresh=True}`. A message reads in
Python's spelling, and keeps its advice as separate parts for the other front ends to word.
"""

import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Self

_MARK = re.compile(r"\{(\w+)=?(.*?)\}")


class Advice(StrEnum):
    """A phrase that names an option. As a string, it has Python's spelling."""

    _marked: str

    def __new__(cls, marked: str) -> Self:
        text = _MARK.sub(r"\1=\2", marked)
        advice = str.__new__(cls, text)
        advice._value_ = text
        advice._marked = marked
        return advice

    def spelled(self, spell: Callable[[str, str], str]) -> str:
        """Return the phrase with each option as `spell(name, value)` writes it."""
        return _MARK.sub(lambda mark: spell(mark[1], mark[2]), self._marked)

    ANY_MODEL = "{any_model=True} takes it all the same."
    RECORD_MISSING = "To record what is missing, use the cassette in auto mode."
    RERUN_TOOLS = "pass {rerun_tools=True} to run it again"
    ALLOW_TOOLS = "Pass {yes=True} or {approve}"
    RESUME_RECORDING = "with {cassette} in place of {record}"
    WITHOUT_FRESH = "without {fresh=True}"
    ONE_CASSETTE = "Give only one of {record}, {replay} and {cassette}"
    FRESH_WITH_CASSETTE = "{fresh=True} is for runs with no cassette option; use {record}"
    NEEDS_PRICE = "{max_cost} needs a price"
    STOPPED_BY_BUDGET = "Stopped by the budget"
    RECORD_PAYS_AGAIN = "{record} pays for again. Use {cassette} to resume."
    ONLY_FAILED_NEEDS_OUTPUT = "{only_failed=True} needs {output}, the file of the earlier run"
    EXPLODE_NEEDS_TABLE = "{explode} needs a table as {output}"
    PROVIDER_BATCH = "{provider_batch=True}"
    AGREEMENT = "{agreement}"
    PACK = "{pack}"
    TRY_PACKING = "{pack=25}"
    WHERE = "{where}"
    EARLIER_OUTPUT = "{output} with the file of an earlier run"
    RECORD_HOST = "the setting record_hosts"
    ALLOW_HOST = "the setting allow_hosts"
    SPLIT = 'With {split="auto"}, a long input is sent in parts.'
    ALLOW_PARTIAL = "{allow_partial=True}"
    PICK_SHEET = "Pick another with {sheet}."
    SHEET = "{sheet}"
    FILL_VARIABLE = "Rename a column, name it with {map}, or give all rows one value with {vars}."
    CACHE_ELSEWHERE = "Set XDG_CACHE_HOME to a writable folder, or use {cassette}."
    WAIT_LONGER = "A longer {wait} would wait for it."
    NAME_ENCODING = 'Name its encoding, as in {encoding="latin-1"}, cp1252 or utf-16'
    AS_TEXT = "{as_text=True}"
    ONE_FILE = "give it with {files}"
    GIVE_INPUT = "Give it text, or {files}."
    GIVE_SCHEMA = "needs a JSON Schema or a pydantic class as {schema}"
    INLINE_SCHEMA = "{schema}"
    GIVE_BASE_URL = "needs {base_url}"
    BASE_URL = "{base_url}"
    API_KEY_ENV = "{api_key_env}"
    PROVIDER_OPTIONS = "{options}"
    ONE_MODEL = "{base_url} and {api_key_env} take one model"
    NAME_KEY_VARIABLE = "Set its variable, or name another with {api_key_env}."
    PASS_PROFILES_FILE = "Pass it with {profiles_file}"
    SEND_WORD = "To send that word to a model, use the recipe 'ask' on:"
    NAME_MODEL = "name it again as the model:"
    PICK_MODEL = "Pick a better one with {model}"
    NAME_A_MODEL = "Name one with {model}"
    EXTRACT = "{extract=True}"
    FREE_PORT = "{port=0} picks a free port."


Wording = Mapping[Advice, str]
"""A front end's own versions of the phrases."""


class _Advised(str):
    parts: tuple[str, ...]


def advised(*parts: str) -> str:
    """Join text and advice into one message. Unlike an f-string, it can still be `worded`."""
    message = _Advised("".join(parts))
    message.parts = parts
    return message


def worded(message: str, wording: Wording) -> str:
    """Return `message` with its advice in a front end's wording. Other text is left as it is."""
    if isinstance(message, Advice):
        return wording.get(message, message.value)
    if isinstance(message, _Advised):
        return "".join(worded(part, wording) for part in message.parts)
    return message
