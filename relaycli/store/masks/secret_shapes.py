"""What a secret looks like. Every file that relay stores is masked by this one table."""

import re
from collections.abc import Collection, Iterator

from relaycli.core.redaction import EVERYDAY_PASSWORDS, environment_keys
from relaycli.store.masks.rules import KEY, Found, replaced, without_overlaps

# The rest of a token. It must have a random-looking stretch, or `hf_hub_download_v2` would be one.
_RANDOM = r"(?=[\w-]{0,40}?(?:[A-Za-z\d]{20}|(?=[A-Za-z\d]{8})[a-z]{0,8}[A-Z\d]))[\w-]{20,}"
_ESCAPES = (r"\\[nrt]", r"\\u\w{4}", r"%[\dA-F]{2}", r"\dm")
_PEM_LABEL = r"[A-Z\d ]{0,40}PRIVATE KEY(?: BLOCK)?-----"
_URL_USER = r"""[^\s/:@"'<>\\]{0,200}"""
_URL_PASSWORD = r"""(?![$%*{[])[^\s/@"'<>\\]{3,200}"""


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
SHAPES = (
    *map(_token, _PREFIXES),
    _token("sk-", rf"(?:[\w-]{{30,}}|{_RANDOM})"),
    _token("ek_", r"[\w-]{30,}"),
    _token("AIza", r"[\w-]{30,}"),
    _token("xox", rf"[a-z]-{_RANDOM}"),
    _token("AKIA", r"[A-Z\d]{16}"),
    _token("ASIA", r"[A-Z\d]{16}"),
    _token("ya29.", r"[\w.-]{19,}[\w-]"),
    _token("SG.", r"[\w-]{20,}\.[\w-]{40,}"),
    _token("eyJ", r"[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}"),
    (":AA", r"(?<!\d)(?P<secret>\d{6,12}:AA[\w-]{30,})"),  # Telegram's bots.
    ("hooks.slack.com/", r"hooks\.slack\.com/\w+/\w+/\w+/(?P<secret>\w{20,})"),
    ("/api/webhooks/", r"/api/webhooks/\d+/(?P<secret>[\w-]{40,})"),  # Discord.
    ("earer ", r"earer (?![A-Z_]++(?![\w-]))(?P<secret>[\w.~+/-]{19,}[\w~+/-]=*)"),
    ("ion: Basic ", r"ion: Basic (?P<secret>[A-Za-z\d+/]{12,}=*)"),
    ("AccountKey=", r"AccountKey=(?P<secret>[A-Za-z\d+/]{40,}=*)"),  # Azure.
    ("_access_key", r"""secret_access_key\W{1,6}(?P<secret>[A-Za-z\d+/]{40})"""),
    ("_ACCESS_KEY", r"""SECRET_ACCESS_KEY\W{1,6}(?P<secret>[A-Za-z\d+/]{40})"""),
    ("://", rf"://{_URL_USER}:(?P<secret>{_URL_PASSWORD})@"),
    (
        "PRIVATE KEY",
        rf"(?P<secret>-----BEGIN {_PEM_LABEL}(?:(?:(?!-----BEGIN)[^<>]){{0,20000}}?"
        rf"-----END {_PEM_LABEL}|(?:[\s\\>-]{{0,8}}+[A-Za-z\d+/=]{{16,}}+)++))",
    ),
)
"""Each has a clue and a pattern. Few texts have a clue, so most patterns are never compiled."""


def find_secrets(text: str, keys: Collection[str] = ()) -> Iterator[Found]:
    """Find what has a secret's shape, and the `keys` that are known by their value."""
    for key in keys:
        start = text.find(key)
        while start >= 0:
            yield Found(start, start + len(key), KEY)
            start = text.find(key, start + len(key))
    for clue, pattern in SHAPES:
        if clue not in text:
            continue
        for match in re.finditer(pattern, text, re.ASCII):
            if match["secret"].lower() not in EVERYDAY_PASSWORDS:
                yield Found(*match.span("secret"), KEY)


def without_secrets(text: str, keys: Collection[str] = ()) -> str:
    """Return a text for people to read, with a mark in place of each secret."""
    return replaced(text, without_overlaps(find_secrets(text, keys)), lambda _: "[redacted]")


def shareable(text: str) -> str:
    """Like `without_secrets`, for a report. It knows the keys in this process's variables."""
    return without_secrets(text, environment_keys())
