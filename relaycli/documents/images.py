"""Checking and scaling images, with Pillow. These functions run `apart`."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from relaycli.plumbing.limits import MAX_IMAGE_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_ORIENTATION = 0x0112
_JPEG_QUALITY = 90
_SHRINK_BY = 0.75


def check(data: bytes) -> None:
    """Raise `ValueError` unless the image decodes to its end."""
    with _opened(data) as image:
        image.draft(None, (1, 1))  # A JPEG then decodes at an eighth of its size.
        image.load()


def fitted(data: bytes, side: int, size: int, takes_gif: bool) -> tuple[bytes | None, list[str]]:
    """Return a still and upright image within the limits, or `None` if this is one already.

    Also say what was lost.
    """
    from PIL import ImageOps

    with _opened(data) as image:
        # A camera's JPEG may carry a preview as a second frame.
        is_animated = image.format != "MPO" and getattr(image, "is_animated", False)
        is_upright = image.getexif().get(_ORIENTATION, 1) == 1
        is_taken = takes_gif or image.format != "GIF"
        longest = max(image.size)
        if longest <= side and len(data) <= size and is_upright and is_taken and not is_animated:
            return None, []
        is_photo = image.format in ("JPEG", "MPO")
        image.draft(None, (side, side))
        upright = _in_plain_colours(ImageOps.exif_transpose(image))
    smaller, sent = encoded(upright, side, size, is_photo=is_photo)
    losses = ["only the first frame of an animation was sent"] if is_animated else []
    if sent < longest:
        losses.append("an image was scaled down to fit this back end")
    return smaller, losses


def encoded(image: "Image", side: int, size: int, *, is_photo: bool) -> tuple[bytes, int]:
    """Encode an image within the limits. Also return the length of its longer side."""
    while True:
        image.thumbnail((side, side))
        for form in ("JPEG",) if is_photo else ("PNG", "JPEG"):
            image.save(output := io.BytesIO(), form, quality=_JPEG_QUALITY)
            if output.tell() <= size or side == 1:
                return output.getvalue(), max(image.size)
        side, is_photo = max(int(max(image.size) * _SHRINK_BY), 1), True


def _in_plain_colours(image: "Image") -> "Image":
    from PIL import Image

    if image.mode.startswith("I"):  # Converting would clip 16 bits, and leave a white page.
        return image.point(lambda level: level / 256).convert("L")
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")
    # What is transparent is often black underneath, as the text on it is.
    page, drawing = Image.new("RGB", image.size, "white"), image.convert("RGBA")
    page.paste(drawing, mask=drawing)
    return page


@contextmanager
def _opened(data: bytes) -> Iterator["Image"]:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise ValueError(
                    f"at {image.width:,} by {image.height:,}, it is past the limit of "
                    f"{MAX_IMAGE_PIXELS // 10**6} million pixels"
                )
            yield image
    except (OSError, SyntaxError, EOFError):
        raise ValueError("the image is damaged or cut short") from None
