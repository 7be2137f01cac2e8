"""Pictures, prepared as Hugging Face's image processors prepare them with Pillow."""

import binascii
import io
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.extras import extra
from shadowserve.models.inputs import Input
from shadowserve.models.media import ImageSteps
from shadowserve.models.onnx.feeds import Port, Tensors, UnfitError

with extra("vision", "A model of images"):
    from PIL import Image, ImageOps, UnidentifiedImageError

MOST_PIXELS = 52_000_000

_MISSING = "missing"
_ADDRESS = "an address, which is never fetched; send the picture itself, in base64"
_NAME = "a file's name; send the picture itself, in base64, or in a table name a file that exists"
_NOT_BASE64 = "expected a PNG or JPEG file in base64"
_NOT_A_PICTURE = "not a PNG or JPEG file"
_DAMAGED = "the picture is damaged or cut short"
_TOO_LARGE = f"the picture has over {MOST_PIXELS:,} pixels, as it is or once resized"
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def decoded(text: str) -> bytes:
    if re.match(r"\s*\w{2,8}://", text):
        raise UnfitError(_ADDRESS)
    if re.search(r"\.\w{3,4}\s*\Z", text[-20:]):
        raise UnfitError(_NAME)
    content = re.sub(r"\Adata:[\w/+.;=-]{0,60};base64,", "", text, count=1).encode(errors="replace")
    content = content.translate(_URL_SAFE, b" \r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(content + b"=" * (-len(content) % 4), strict_mode=True)
    except binascii.Error:
        raise UnfitError(_NOT_BASE64) from None


def upright(content: bytes, mode: str) -> Image.Image:
    try:
        picture: Image.Image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG"))
        if math.prod(picture.size) > MOST_PIXELS:
            raise UnfitError(_TOO_LARGE)
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith("I"):  # 16 bits, which Pillow would clip to white
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        picture.info.pop("transparency", None)
        return picture if picture.mode == mode else picture.convert(mode)
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise UnfitError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnfitError(_NOT_A_PICTURE) from None
    except UnfitError, MemoryError:
        raise
    except Exception:  # Pillow's readers raise many kinds
        raise UnfitError(_DAMAGED) from None


class ImageFeed:
    problems = (_MISSING, _ADDRESS, _NAME, _NOT_BASE64, _NOT_A_PICTURE, _DAMAGED, _TOO_LARGE)

    def __init__(self, port: Port, steps: ImageSteps) -> None:
        self._port, self._steps = port, steps
        self.features = [Input("image", "image")]
        self.padding = dict[str, int]()
        channels = len(steps.mean)
        self._channels_last = port.shape[0] not in (channels, None) or port.shape[2] == channels
        size = steps.crop or (steps.resize if isinstance(steps.resize, tuple) else (None, None))
        made = (*size, channels) if self._channels_last else (channels, *size)
        if any(wanted not in (None, given) for wanted, given in zip(port.shape, made, strict=True)):
            raise ModelError(
                f'the input "{port.name}" has the shape {port.shape}, and the image processor makes {made}.'
            )
        # A channel has 256 values, so the arithmetic is done once for each.
        levels = (np.arange(256) * steps.rescale).astype(np.float32)
        mean, std = (np.array(one, np.float32)[:, None] for one in (steps.mean, steps.std))
        self._levels = ((levels - mean) / std).astype(port.kind)

    def _resized(self, picture: Image.Image) -> Image.Image:
        wanted, short = self._steps.resize, min(picture.size)
        if wanted is None:
            return picture
        if isinstance(wanted, tuple):
            height, width = wanted
        else:
            width, height = (wanted if edge == short else int(wanted * edge / short) for edge in picture.size)
        if width * height > MOST_PIXELS:
            raise UnfitError(_TOO_LARGE)
        return picture.resize((width, height), self._steps.resample)

    def prepare(self, values: Sequence[Any]) -> Tensors:
        if (sent := values[0]) is None:
            raise UnfitError(_MISSING)
        content = sent if isinstance(sent, bytes) else decoded(sent)
        picture = self._resized(upright(content, "RGB" if len(self._levels) == 3 else "L"))
        if self._steps.crop is not None:
            height, width = self._steps.crop
            left, top = (picture.width - width) // 2, (picture.height - height) // 2
            picture = picture.crop((left, top, left + width, top + height))
        planes = [levels.take(np.asarray(band)) for levels, band in zip(self._levels, picture.split(), strict=True)]
        return {self._port.name: np.stack(planes, -1 if self._channels_last else 0)}
