"""The model, as a pure function of the prompt. The server and the reference both call it."""

import re
import zlib

# A sentence that makes a paragraph long enough to be a part of its own.
FILLER = " It" + " goes on and on" * 18 + "."


def answer(prompt):
    """Return a value for the prompts that come with a schema, and text for the others."""
    if prompt.startswith("label:"):
        return {"label": "bug" if "broken" in prompt else "praise"}
    if prompt.startswith("list:"):
        return {"things": re.findall(r"My (\w+) is", prompt)}
    # The checksum shows a borrowed answer even after a mask has put this row's address into it.
    return f"Re ({short(prompt)}) {zlib.crc32(prompt.encode()):x}"


def short(text):
    return " ".join(text.replace(FILLER, " …").split())
