"""The model, as a pure function of the prompt. The server and the reference both call it."""

import re
import zlib

# A sentence that makes a paragraph long enough to be a part of its own.
FILLER = " It" + " goes on and on" * 18 + "."
OBJECTION = "That answer failed"
# An overlap may have the same text as a short row, and is still another request.
AS_A_PART = " (a part)"


def prompt_of(messages):
    """Name a request by its question, and by whether an objection to the first answer follows."""
    first, *later = (each["content"] for each in messages if each["role"] == "user")
    if "one part of a longer text" in messages[0]["content"]:
        first += AS_A_PART
    return f"{first}\n{OBJECTION}" if later and later[-1].startswith(OBJECTION) else first


def answer(prompt):
    """Return a value for the prompts that come with a schema, and text for the others."""
    if prompt.endswith(OBJECTION):
        return {"label": "praise"}
    if prompt.startswith("label:"):
        return {"label": "bug" if "broken" in prompt else "praise"}
    if prompt.startswith("list:"):
        return {"things": re.findall(r"My (\w+) is", prompt)}
    # The checksum shows a borrowed answer even after a mask has put this row's address into it.
    return f"Re ({short(prompt)}) {zlib.crc32(prompt.encode()):x}"


def short(text):
    return " ".join(text.replace(FILLER, " …").split())
