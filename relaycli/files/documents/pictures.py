"""Deciding which of a document's pictures are sent, and in what form."""

import io
import re
from contextlib import suppress

from relaycli.core.media import media_type_of
from relaycli.core.plumbing.limits import MAX_IMAGE_PIXELS
from relaycli.files.documents import images
from relaycli.files.documents.conversion import Picture

Size = tuple[float, float]
"""A width and a height, at 96 pixels to the inch."""

Crop = tuple[float, ...]
"""The shares that are cut off at the left, top, right and bottom, or nothing."""

_PIXELS_PER_UNIT = {"": 1, "px": 1, "in": 96, "cm": 96 / 2.54, "mm": 9.6 / 2.54, "pt": 96 / 72}
# An icon or a logo is smaller than both of these, and a rule is thinner than the third.
_SMALL_AREA, _SMALL_SIDE, _THIN = 20_000, 250, 10
# A PDF's page counts as a scan if it has no more characters than this beside its picture.
_MAX_WEIGHT = 600
_PIXELS_PER_CHARACTER = 500
_FORMATS = ["PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP", "DIB"]


def size_from(width: str, height: str) -> Size | None:
    """Read two lengths such as `2.5cm`. Return `None` unless both are absolute."""
    lengths = []
    for text in (width, height):
        found = re.fullmatch(r"(-?\d+\.?\d*|\.\d+)([a-z]*)", text.strip())
        if not found or found[2] not in _PIXELS_PER_UNIT:
            return None
        lengths.append(float(found[1]) * _PIXELS_PER_UNIT[found[2]])
    return lengths[0], lengths[1]


def natural_size(data: bytes) -> Size | None:
    """Return the size of a raster image at its own resolution."""
    with suppress(ValueError), images.opened(data, _FORMATS) as image:
        across, down = image.info.get("dpi") or (96, 96)
        return image.width * 96 / float(across or 96), image.height * 96 / float(down or 96)
    return None


def is_decorative(size: Size) -> bool:
    """Whether a picture of this size is an icon, a logo, a rule or a spacer."""
    width, height = size
    return min(size) < _THIN or (width * height < _SMALL_AREA and max(size) < _SMALL_SIDE)


def weight_of(size: Size | None) -> int:
    """Return how many characters of text count for as much of a document as a picture does."""
    if size is None:
        return _MAX_WEIGHT
    return min(int(size[0] * size[1] / _PIXELS_PER_CHARACTER), _MAX_WEIGHT)


def prepared(data: bytes, size: Size | None, crop: Crop) -> Picture | None:
    """Return what shows of a picture, or `None` if it is decorative.

    Raises `ValueError` if it is no raster image, or a damaged one.
    """
    with images.opened(data, _FORMATS) as image:
        if is_decorative(image.size):
            return None
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise ValueError("the image is too large")
        weight = weight_of(size or image.size)
        left, top, right, bottom = (max(share, 0) for share in crop or (0, 0, 0, 0))
        width, height = image.size
        edges = left * width, top * height, (1 - right) * width, (1 - bottom) * height
        box = round(edges[0]), round(edges[1]), round(edges[2]), round(edges[3])
        if box == (0, 0, width, height) and media_type_of(data):
            images.check(data)
            return data, weight
        if box[0] >= box[2] or box[1] >= box[3]:
            return None
        form = "JPEG" if image.format == "JPEG" else "PNG"
        shown = image.crop(box).convert("RGBA" if image.has_transparency_data else "RGB")
        output = io.BytesIO()
        shown.save(output, form, quality=images.JPEG_QUALITY)
        return output.getvalue(), weight
