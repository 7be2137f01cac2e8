"""Made-up values for a model's inputs, to learn what it gives and to warm it up."""

import base64
import io

import numpy as np

from shadowserve.models.inputs import Input

FREE_SIZES = (8, 3, 224)  # to try in turn for an axis that takes any size


def made_up(spec: Input, turn: int, size: int = FREE_SIZES[0]) -> object:
    """As JSON can carry it. Turns 0, 1 and 2 give different values, and texts of different lengths."""
    level = (0.0, 1.0, 0.25)[turn]
    if spec.categories:
        return spec.categories[0]
    if spec.type == "tensor":
        return np.full([axis or size for axis in spec.shape or ()], turn % 2).tolist()
    if spec.type == "image":
        from PIL import Image

        Image.effect_mandelbrot((64, 64), (level - 2, -1, 1, 1), 50).save(file := io.BytesIO(), "PNG")
        return base64.b64encode(file.getvalue()).decode()
    if spec.type == "text":
        return "a word " * (1 + turn * size // 2) if spec.free else ""
    return bool(level) if spec.type == "boolean" else level
