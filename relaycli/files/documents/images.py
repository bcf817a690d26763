"""Checking and scaling images, with Pillow. These functions run in the documents' subprocess."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from relaycli.core.media import media_type_of
from relaycli.core.plumbing.limits import MAX_IMAGE_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ["PNG", "JPEG", "WEBP", "GIF", "TIFF"]
_LIGHT = 200
_ORIENTATION = 0x0112
JPEG_QUALITY = 90
_SHRINK_BY = 0.75


def check(data: bytes) -> int:
    """Return the number of pages. Raise `ValueError` unless each decodes to its end."""
    with opened(data) as image:
        pages = int(getattr(image, "n_frames", 1)) if image.format == "TIFF" else 1
        for page in range(pages):
            _seek_page(image, page)
            image.draft(None, (1, 1))  # A JPEG then decodes at an eighth of its size.
            image.load()
        return pages


def fitted(
    data: bytes, page: int, side: int, size: int, takes_gif: bool
) -> tuple[bytes | None, list[str]]:
    """Re-encode a page as a still, upright and opaque image within the limits.

    Return its bytes, or `None` if it needs no change, and what was lost.
    """
    from PIL import ImageOps

    with opened(data) as image:
        _seek_page(image, page)
        # A camera's JPEG may carry a preview as a second frame.
        may_animate = image.format in ("GIF", "PNG", "WEBP")
        is_animated = may_animate and getattr(image, "is_animated", False)
        is_upright = image.getexif().get(_ORIENTATION, 1) == 1
        is_accepted = image.format not in ("TIFF", "HEIF") and (takes_gif or image.format != "GIF")
        longest = max(image.size)
        fits = longest <= side and len(data) <= size
        if fits and is_upright and is_accepted and not is_animated and _is_plain(image):
            return None, []
        is_photo = image.format in ("JPEG", "MPO", "HEIF")
        image.draft(None, (side, side))
        upright = _in_plain_colours(ImageOps.exif_transpose(image))
    smaller, new_side = encoded(upright, side, size, is_photo=is_photo)
    losses = ["only the first frame of an animation was sent"] if is_animated else []
    if new_side < longest:
        losses.append("an image was scaled down to fit this back end")
    return smaller, losses


def only_pages(data: bytes, indexes: list[int]) -> bytes:
    """Make a TIFF of some of another's pages."""
    pages = []
    with opened(data) as image:
        for index in indexes:
            image.seek(index)
            pages.append(image.copy())
    first, *others = pages
    output = io.BytesIO()
    first.save(output, "TIFF", append_images=others, compression="tiff_lzw")
    return output.getvalue()


def encoded(image: "Image", side: int, size: int, *, is_photo: bool) -> tuple[bytes, int]:
    """Encode an image within the limits. Also return the length of its longer side."""
    while True:
        image.thumbnail((side, side))
        for form in ("JPEG",) if is_photo else ("PNG", "JPEG"):
            output = io.BytesIO()
            image.save(output, form, quality=JPEG_QUALITY)
            if output.tell() <= size or side == 1:
                return output.getvalue(), max(image.size)
        side, is_photo = max(int(max(image.size) * _SHRINK_BY), 1), True


def _is_plain(image: "Image") -> bool:
    """Whether it is opaque, and grey or RGB. Servers differ on alpha, 16 bits and CMYK."""
    if image.has_transparency_data:
        return image.convert("RGBA").getchannel("A").getextrema()[0] == 255
    return image.mode in ("1", "L", "P", "RGB")


def _in_plain_colours(image: "Image") -> "Image":
    from PIL import Image, ImageStat

    if image.mode.startswith("I"):  # Converting would clip 16 bits, and leave a white page.
        return image.point(lambda level: level / 256).convert("L")
    if not image.has_transparency_data:
        return image.convert("L" if image.mode in ("1", "L") else "RGB")
    # What is transparent is often the same colour underneath as the text on it.
    drawing = image.convert("RGBA")
    darkest, lightest = ImageStat.Stat(drawing.convert("L"), drawing.getchannel("A")).extrema[0]
    page = Image.new("RGB", image.size, "black" if _LIGHT < darkest <= lightest else "white")
    page.paste(drawing, mask=drawing)
    return page


def _seek_page(image: "Image", page: int) -> None:
    if page:
        image.seek(page)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise ValueError(
            f"at {image.width:,} by {image.height:,}, it is past the limit of "
            f"{MAX_IMAGE_PIXELS // 10**6} million pixels"
        )


@contextmanager
def opened(data: bytes, formats: list[str] = _FORMATS) -> Iterator["Image"]:
    """Open an image for the length of a block. Raises `ValueError` if it is damaged."""
    from PIL import Image

    if media_type_of(data) == "image/heic":
        from pi_heif import register_heif_opener

        register_heif_opener()
        formats = ["HEIF"]
    Image.MAX_IMAGE_PIXELS = None
    try:
        with Image.open(io.BytesIO(data), formats=formats) as image:
            yield image
    except (OSError, SyntaxError, EOFError):
        raise ValueError("the image is damaged or cut short") from None
