"""An image file as a square of RGB bytes."""

import hashlib
import warnings

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
_ZERO_IS_WHITE = 0


def read_image(path: str) -> Image.Image:
    """Upright and RGB. What is transparent is white."""
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image: Image.Image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > limits.PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode in ("I", "F") or image.mode.startswith("I;16"):  # Pillow would clip these at 255.
                image = Image.fromarray(_as_bytes(image))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image if image.mode == "RGB" else image.convert("RGB")
        except Image.DecompressionBombError:
            raise Failed(f"image too large: the limit is {limits.PIXELS:,} pixels") from None
        except UnidentifiedImageError:
            raise Failed(f"not an image: expected one of {', '.join(_FORMATS)}, of a kind that Pillow reads") from None
        except (OSError, SyntaxError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:  # It may pass, so it is not the image's fault.
                raise
            raise Failed(f"damaged image: {error}") from error


def _as_bytes(image: Image.Image) -> NDArray[np.uint8]:
    """Values of 32 bits don't say what white is. It is the first usual one that they reach, or overshoot a little."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bits = min(tags.get(ExifTags.Base.BitsPerSample, [16])[0], 16)
    whites = [2**bits - 1] if values.itemsize == 2 else [1, 255, 65535] if values.dtype.kind == "f" else [255, 65535]
    shades = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    most = np.percentile(lit, 99) if len(whites) > 1 and len(lit := shades[shades > 0]) else 0  # Not a few highlights.
    if (white := next((each for each in whites if most <= 2 * each), None)) is None:
        raise Failed(f"unclear pixels: its values reach {most:g}. Save it with 8 or 16 bits")
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _ZERO_IS_WHITE:
        shades = white - shades
    shades[(values == image.info.get("transparency")) | (values == np.inf)] = white
    return np.asarray(np.rint((shades * (255 / white)).clip(0, 255)), np.uint8)


def pixel_digest(image: Image.Image) -> str:
    """The same for files that differ only in their metadata, or in a lossless format."""
    return hashlib.sha256(image.tobytes()).hexdigest()


def square(image: Image.Image, size: int) -> NDArray[np.uint8]:
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
