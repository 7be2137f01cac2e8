"""Matches a model's boxes with the true ones, through pycocotools."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shadowserve.eval.rows import Numbers
from shadowserve.eval.tasks.units import Positions
from shadowserve.extras import extra
from shadowserve.files.boxes import Boxes

with extra("vision", "--task detection"):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

_LEVELS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Matches:
    """A model's boxes by class, and in it from the surest. The last level of IoU is the one that was asked for."""

    images: Positions
    classes: Positions
    confidences: Numbers
    hits: NDArray[np.bool_]  # a line per level
    misses: NDArray[np.bool_]  # a box in a crowd is neither
    overlaps: Numbers  # with the box that it matches at the last level


def as_coco(images: int, classes: int, boxes: Boxes, places: tuple[Positions, Positions]) -> Any:
    lines = zip(*(one.tolist() for one in (*places, boxes.boxes, boxes.confidences, boxes.is_crowd)), strict=True)
    names, coco = ("image_id", "category_id", "bbox", "score", "iscrowd"), COCO()
    annotations = [dict(zip(names, line, strict=True), id=number, area=1) for number, line in enumerate(lines, start=1)]
    coco.dataset = {
        "images": [{"id": at} for at in range(images)],
        "categories": [{"id": at} for at in range(classes)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def overlaps(first: Numbers, second: Numbers) -> Numbers:
    """The intersection over the union, for each line's two boxes of x, y, width and height."""
    ends = np.minimum(first[:, :2] + first[:, 2:], second[:, :2] + second[:, 2:])
    shared = (ends - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(axis=1)
    return np.asarray(shared / np.maximum(first[:, 2:].prod(axis=1) + second[:, 2:].prod(axis=1) - shared, 1e-300))


def match(
    truth: Any, found: Any, true_boxes: Numbers, boxes: Boxes, places: tuple[Positions, Positions], level: float
) -> Matches:
    matcher = COCOeval(truth, found, "bbox")
    matcher.params.iouThrs = np.append(_LEVELS, level)
    matcher.params.areaRng = [[0, 2]]
    matcher.params.maxDets = [100]
    matcher.evaluate()
    parts = [one for one in matcher.evalImgs if one is not None]
    lines = np.array([number - 1 for one in parts for number in one["dtIds"]], np.intp)
    partners, ignored = (
        np.hstack([np.zeros((11, 0)), *(one[key] for one in parts)]) for key in ("dtMatches", "dtIgnore")
    )
    order = np.lexsort((-boxes.confidences[lines], places[1][lines]))
    lines = lines[order]
    partners = partners[:, order].astype(np.intp)
    counts = ignored[:, order] == 0
    shared = overlaps(boxes.boxes[lines], np.vstack([np.zeros(4), true_boxes])[partners[-1]])
    return Matches(
        places[0][lines],
        places[1][lines],
        boxes.confidences[lines],
        (partners > 0) & counts,
        (partners == 0) & counts,
        shared,
    )
