"""What a secret looks like. Every file that relay stores is masked by this one table."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from relaycli.core.redaction import EVERYDAY_PASSWORDS, environment_keys
from relaycli.store.masks.rules import KEY, Found, replaced, without_overlaps

# Only a match with this mark needs to look random. Others are secrets even if they are words.
_NO_WORDS = "(?P<no_words>)"
_RANDOM = rf"{_NO_WORDS}[\w-]{{20,}}"
_WORD = re.compile(
    r"(?:[A-Z]{0,5}+[a-z]{1,19}+(?:[A-Z][a-z]{2,19}+)*+|[A-Z]{1,19}+)\d{0,4}|\d{1,8}[a-zA-Z]?"
)
_ESCAPES = (r"\\[nrt]", r"\\u\w{4}", r"%[\dA-F]{2}", r"\dm")
_PEM_LABEL = r"[A-Z\d ]{0,40}PRIVATE KEY(?: BLOCK)?-----"
_URL_USER = r"""[^\s/:@"'<>\\?#,;|[]{0,200}"""
# In `https://host:8443?mail=bob@x.org`, a port and a query stand where a password would.
_PORT = r"(?i:\d{0,5}|port)[?#]|\d{1,5}[,;|&)\]]"
_URL_PASSWORD = rf"""(?![$%*{{[]|{_PORT})[^\s/@"'<>\\]{{3,200}}"""
_BASE64 = r"[A-Za-z\d+/]"
_BEARER_TOKEN = r"(?![A-Z_]++(?![\w-]))(?P<secret>[\w.~+/-]{19,}[\w~+/-]=*)"
# What stands between a field's name and its value, in a header, a file of settings or JSON.
_IS = r"\W{1,12}"


def _token(prefix: str, rest: str = _RANDOM) -> tuple[str, str]:
    """Describe a token that starts a word or follows an escape, as `\\n`, `%3D` or a colour."""
    start = re.escape(prefix)
    after_escape = (f"(?<={escape}{start})" for escape in _ESCAPES)
    is_first = "|".join([rf"(?<![A-Za-z\d]{start})", *after_escape])
    return prefix, rf"(?P<secret>{start}(?:{is_first}){rest})"


_PREFIXES = (
    *("csk-", "gsk_", "xai-", "pplx-", "nvapi-", "hf_", "r8_", "fw_", "tgp_v1_", "tvly-", "lsv2_"),
    *("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-", "npm_", "pypi-"),
    *("sk_live_", "rk_live_", "sk_test_", "whsec_", "xapp-", "GOCSPX-", "dop_v1_", "shpat_"),
)
_FIELDS = (
    *(
        (clue, rf"(?i:secret_?access_?key){_IS}(?P<secret>{_BASE64}{{40}})")
        for clue in ("_access_key", "_ACCESS_KEY", "AccessKey")
    ),
    *(
        (clue, rf"(?i:session_?token){_IS}(?P<secret>{_BASE64}{{100,}}=*)")
        for clue in ("_session_token", "_SESSION_TOKEN", "essionToken")
    ),
    (
        "asic ",
        rf"(?i:authorization){_IS}[Bb]asic (?![A-Z]?[a-z/]++(?![A-Z\d+=]))"
        rf"(?P<secret>{_BASE64}{{11,}}=*)",
    ),
    ("earer ", rf"(?i:authorization)\W{{0,4}}[:=]\W{{0,6}}[Bb]earer {_BEARER_TOKEN}"),
)
SHAPES = (
    *_FIELDS,
    *map(_token, _PREFIXES),
    _token("sk-"),
    # Recorded requests have a placeholder for any text of these three shapes, words too.
    _token("sk-", r"[\w-]{30,}"),
    _token("ek_", r"[\w-]{30,}"),
    _token("AIza", r"[\w-]{30,}"),
    _token("xox", rf"[a-z]-{_RANDOM}"),
    _token("AKIA", r"[A-Z\d]{16}(?![A-Z\d])"),
    _token("ASIA", r"[A-Z\d]{16}(?![A-Z\d])"),
    _token("ya29.", r"[\w.-]{19,}[\w-]"),
    _token("SG.", r"[\w-]{20,}\.[\w-]{40,}"),
    _token("eyJ", r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}"),
    (":AA", r"(?<!\d)(?P<secret>\d{6,12}:AA[\w-]{30,})"),  # Telegram's bots.
    ("hooks.slack.com/", r"hooks\.slack\.com/\w+/\w+/\w+/(?P<secret>\w{20,})"),
    ("/api/webhooks/", r"/api/webhooks/\d+/(?P<secret>[\w-]{40,})"),  # Discord.
    ("earer ", rf"earer {_NO_WORDS}{_BEARER_TOKEN}"),
    ("AccountKey=", r"AccountKey=(?P<secret>[A-Za-z\d+/]{40,}=*)"),  # Azure.
    ("://", rf"://{_URL_USER}:(?P<secret>{_URL_PASSWORD})@"),
    (
        "PRIVATE KEY",
        rf"(?P<secret>-----BEGIN {_PEM_LABEL}(?=(?s:.){{0,300}}?{_BASE64}{{32}})"
        r"(?:(?:(?!-----BEGIN)[^<>]){0,20000}?"
        rf"-----END {_PEM_LABEL}|(?:[\s\\>-]{{0,8}}+[A-Za-z\d+/=]{{16,}}+)++))",
    ),
)
"""Each has a clue and a pattern. Few texts have a clue, so most patterns are never compiled."""
_CLUES = {clue for clue, _ in SHAPES}
_LONGEST_CLUE = max(map(len, _CLUES))
_BLOCK_LENGTH = 8000


def find_secrets(text: str, keys: Collection[str] = ()) -> Iterator[Found]:
    """Find what has a secret's shape, and the `keys` that are known by their value."""
    for key in keys:
        start = text.find(key)
        while start >= 0:
            yield Found(start, start + len(key), KEY)
            start = text.find(key, start + len(key))
    for match in _matches(SHAPES, text):
        yield Found(*match.span("secret"), KEY)


def field_secrets(text: str) -> list[str]:
    """Return the values that only a field's name shows to be secrets.

    In parsed JSON, and in an echo, such a value stands apart from the name.
    """
    return list(dict.fromkeys(match["secret"] for match in _matches(_FIELDS, text)))


def _matches(shapes: Iterable[tuple[str, str]], text: str) -> Iterator[re.Match[str]]:
    clues: set[str] = set()
    for start in range(0, len(text), _BLOCK_LENGTH):
        clues |= _clues_in(text[start : start + _BLOCK_LENGTH + _LONGEST_CLUE])
    for clue, pattern in shapes:
        if clue not in clues:
            continue
        for match in re.finditer(pattern, text, re.ASCII):
            if match["secret"].lower() in EVERYDAY_PASSWORDS:
                continue
            if _NO_WORDS in pattern and _is_words(match["secret"]):
                continue
            yield match


@lru_cache(maxsize=256)
def _clues_in(block: str) -> frozenset[str]:
    """Remembered by the block, since each turn of a conversation begins with all earlier ones."""
    return frozenset([clue for clue in _CLUES if clue in block])


def _is_words(text: str) -> bool:
    """Whether a text has no random-looking stretch, as `hf_hub_download_v2` has none."""
    return all(_WORD.fullmatch(stretch) for stretch in re.findall(r"[A-Za-z\d]+", text))


def without_secrets(text: str, keys: Collection[str] = ()) -> str:
    """Return a text for people to read, with a mark in place of each secret."""
    return replaced(text, without_overlaps(find_secrets(text, keys)), lambda _: "[redacted]")


def shareable(text: str) -> str:
    """Like `without_secrets`, for a report. It knows the keys in this process's variables."""
    return without_secrets(text, environment_keys())
