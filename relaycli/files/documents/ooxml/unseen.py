"""What a slide holds and does not show: shapes beside it, white on white, and alt text."""

from typing import Any

from relaycli.files.documents.conversion import attribute, local_name, remove
from relaycli.files.documents.package import Package

_Box = tuple[float, float, float, float]
"""The left, top, right and bottom edges."""

_SHAPES = ("{*}sp", "{*}pic", "{*}graphicFrame", "{*}grpSp")
_FILLS = ("{*}solidFill", "{*}gradFill", "{*}blipFill", "{*}pattFill")
_SETS_OFF = ("highlight", "ln", "effectLst", "hlinkClick")
_ANYWHERE = (-1e18, -1e18, 1e18, 1e18)


def remove_unseen(package: Package, part: str, size: Any) -> None:
    """Take these out of a slide. `size` is the presentation's `sldSz`, or `None`."""
    layers = [package.tree(part)]
    for kind in ("slideLayout", "slideMaster", "theme"):
        part = next(iter(package.related(part, kind)), "")
        layers.append(package.tree(part))
    slide = layers[0]
    width, height = (float(attribute(size, name, "inf")) for name in ("cx", "cy"))
    # An animation may move a shape onto the slide.
    moved = {
        target.get("spid")
        for motion in slide.iter("{*}animMotion")
        for target in motion.iter("{*}spTgt")
    }
    for shape in _shapes_of(slide):
        is_moved = attribute(shape.find("*/{*}cNvPr"), "id") in moved
        if not (is_moved or _overlap(_box_of(shape), (0, 0, width, height))):
            remove(shape)
    for properties in slide.iter("{*}cNvPr"):
        for name in ("descr", "title"):
            properties.attrib.pop(name, None)
    if None not in layers:
        _remove_white_text(layers[:-1], layers[-1])


def _remove_white_text(layers: list[Any], theme: Any) -> None:
    """Remove white text that has nothing behind it but a white background."""
    maps = (each for layer in layers for each in layer.iter("{*}overrideClrMapping", "{*}clrMap"))
    names = dict(next(maps, layers[0]).attrib)

    def is_white(fill: Any) -> bool:
        if fill is None or len(fill) != 1 or len(fill[0]):  # A child would shade the colour.
            return False
        colour = fill[0]
        if local_name(colour) == "schemeClr":
            name = names.get(colour.get("val"), colour.get("val"))
            colour = theme.find(f"{{*}}themeElements/{{*}}clrScheme/{{*}}{name}/*")
        return attribute(colour, "lastClr", attribute(colour, "val")).upper() == "FFFFFF"

    backgrounds = [each for layer in layers for each in layer.iterfind("{*}cSld/{*}bg")]
    plain = ("{*}bgPr/{*}solidFill", "{*}bgRef[@idx='1001']")
    if backgrounds and not any(is_white(backgrounds[0].find(path)) for path in plain):
        return
    shapes = (shape for layer in layers for shape in _shapes_of(layer))
    painted = [_box_of(shape) for shape in shapes if _is_painted(shape)]
    for shape in _shapes_of(layers[0]):
        runs = [run for run in shape.iter("{*}r") if is_white(run.find("{*}rPr/{*}solidFill"))]
        if not runs or any(_overlap(_box_of(shape), box) for box in painted):
            continue
        for run in runs:
            if not any(local_name(each) in _SETS_OFF for each in run.find("{*}rPr")):
                remove(run)


def _shapes_of(layer: Any) -> list[Any]:
    return [shape for tree in layer.iter("{*}spTree") for shape in tree.iterchildren(*_SHAPES)]


def _is_painted(shape: Any) -> bool:
    paths = ("{*}style", *(f"{{*}}spPr/{fill}" for fill in _FILLS))
    return local_name(shape) != "sp" or any(shape.find(path) is not None for path in paths)


def _box_of(shape: Any) -> _Box:
    frame = next((each for path in ("{*}xfrm", "*/{*}xfrm") for each in shape.iterfind(path)), None)
    if frame is None or frame.get("rot", "0") != "0":
        return _ANYWHERE
    left, top = (float(attribute(frame.find("{*}off"), name, "0")) for name in ("x", "y"))
    width, height = (float(attribute(frame.find("{*}ext"), name, "0")) for name in ("cx", "cy"))
    return left, top, left + width, top + height


def _overlap(one: _Box, other: _Box) -> bool:
    return all(one[axis] <= other[axis + 2] and other[axis] <= one[axis + 2] for axis in (0, 1))
