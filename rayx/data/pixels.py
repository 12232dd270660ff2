"""One image file as 8-bit pixels, whatever its mode, depth and orientation."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from rayx.core.feedback import notice
from rayx.runs import upgrade

Facts = tuple[int, int, bool, int]
"""Height, width, whether it has colour, and if it has more than 8 bits its largest value."""
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def _is_deep(image: Image.Image) -> bool:
    """Whether it has 16 or 32 bits, and is not of floats in [0, 1]."""
    return image.mode.startswith("I") or (image.mode == "F" and np.asarray(image).max() > 1.5)


def facts_of(file: Path | IO[bytes]) -> Facts | None:
    try:
        with Image.open(file) as image:
            turned = image.format != "PNG" and image.getexif().get(0x0112, 1) > 4
            height, width = image.size if turned else image.size[::-1]
            largest = int(np.asarray(image).max()) if _is_deep(image) else 0
            return height, width, not image.mode.startswith(("L", "I", "F", "1")), largest
    except _UNREADABLE:
        return None


def with_white(schema: Mapping[str, Any], about: list[Facts]) -> dict[str, Any]:
    """With the value that stands for white in images of more than 8 bits: the schema's, or else the
    most bits that they use, a few hot pixels aside.
    """
    peaks, white = [peak for *_, peak in about if peak], schema.get("white")
    if not peaks:
        return dict(schema)
    own = 2 ** max(8, int(np.quantile(peaks, 0.95, method="higher")).bit_length()) - 1
    if own != white:
        theirs = f", as the model's were, though these reach {max(peaks):,}" if white else ""
        notice(f"Images of more than 8 bits are scaled so that {white or own:,} is white{theirs}.")
    return {**schema, "white": white or own}


def read_pixels(schema: Mapping[str, Any], file: Path | IO[bytes]) -> np.ndarray | None:
    """uint8 (channels, height, width), upright."""
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith(("I", "F")):  # Converting these would clip, and not scale.
                white = schema.get("white", 65535) if _is_deep(image) else 1
                scaled = np.asarray(image) * (255 / white)
                image = Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
            if image.has_transparency_data:
                paper = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(paper, image.convert("RGBA"))
            image = image.convert("RGB" if schema["channels"] == 3 else "L")
            pixels = np.asarray(_framed(image, schema))
    except _UNREADABLE:
        return None
    return pixels[None] if pixels.ndim == 2 else np.ascontiguousarray(pixels.transpose(2, 0, 1))


def _framed(image: Image.Image, schema: Mapping[str, Any]) -> Image.Image:
    """Stretched to the size, or for a published model scaled and cut as its library does."""
    height, width = schema["size"]
    if "frame" in schema:
        return _scaled_and_cut(image, schema["frame"], height, width)
    if "shorter" in schema:
        return upgrade.centre_cropped(image, schema)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def _scaled_and_cut(
    image: Image.Image, frame: Mapping[str, Any], height: int, width: int
) -> Image.Image:
    """The evaluation transform of timm and torchvision, rounded as they round. At another size
    than the frame's own, the same share of the picture is kept.
    """
    high = frame["scaled"][0] * height // frame["size"][0]
    wide = frame["scaled"][1] * width // frame["size"][1]
    if frame["crop_mode"] == "squash":
        size = [wide, high]
    elif frame["crop_mode"] != "border" and wide == high:
        size = [int(wide * side / min(image.size)) for side in image.size]
    else:
        ratios = image.width / wide, image.height / high
        ratio = max(ratios) if frame["crop_mode"] == "border" else min(ratios)
        size = [max(1, round(side / ratio)) for side in image.size]
    smooth = getattr(Image.Resampling, frame["interpolation"].upper(), Image.Resampling.BILINEAR)
    spares = width - size[0], height - size[1]
    left, top = (spare // 2 if spare > 0 else round(spare / 2) for spare in spares)
    framed = Image.new(image.mode, (width, height), tuple(frame["fill"] or ()) or 0)
    framed.paste(image.resize((size[0], size[1]), smooth), (left, top))
    return framed
