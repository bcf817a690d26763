"""Short numbers by which masked values are told apart on any machine.

Whatever tells values apart also lets a reader of the file test a guess. So these numbers are no
longer than their job needs, and the hash is slow, which makes a search of many guesses costly.
"""

import hashlib
from functools import lru_cache

OCCURRENCES_OF_A_VARIANT = 256
# Two of 100,000 rows share a variant once in 3,500 runs, and JavaScript reads each occurrence.
_VARIANT_BITS = 44
OCCURRENCE_LIMIT = OCCURRENCES_OF_A_VARIANT << _VARIANT_BITS
_KEY_CHECK_BITS = 16


def variant_of(values: str) -> int:
    """Return the first of the occurrences that are kept for these values."""
    return _slow_hash(values, _VARIANT_BITS) * OCCURRENCES_OF_A_VARIANT


def key_check(key: str) -> int:
    """Return what tells a key that has no shape from another word in its place."""
    return _slow_hash(key, _KEY_CHECK_BITS)


@lru_cache(maxsize=256)
def _slow_hash(text: str, bits: int) -> int:
    data = text.encode(errors="surrogatepass")
    digest = hashlib.scrypt(data, salt=b"relay", n=128, r=8, p=1, dklen=8)
    return int.from_bytes(digest) % (1 << bits)
