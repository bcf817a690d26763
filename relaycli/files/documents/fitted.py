"""A file in the form that a back end takes, and the limits that images and PDFs share."""

from typing import NamedTuple

from relaycli.core.file_part import FilePart
from relaycli.core.types import TextPart

MAX_PAGE_IMAGES = 100
MIN_IMAGE_SIZE = 50_000
SEES_NO_IMAGES = "this model takes no images. If it does, give its profile `accepts: [image]`."
# Models read no image finer than this.
REDUCED_SIDE = 2000


class Fitted(NamedTuple):
    """What is sent in place of one file."""

    parts: list[TextPart | FilePart]
    changes: list[str]
    """Warnings. They name no file, so that a batch can count the rows that have each."""
