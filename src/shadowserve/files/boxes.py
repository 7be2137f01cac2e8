"""Boxes in images, from COCO's JSON or from a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shadowserve.errors import DataError
from shadowserve.files.encodings import check_encoding, json_encoding_of, open_text
from shadowserve.files.labels import read_ids
from shadowserve.files.table import TableFile, floats
from shadowserve.jsontext import standard_json
from shadowserve.names import as_text

_CORNERS = (("x1", "xmin", "left"), ("y1", "ymin", "top"), ("x2", "xmax", "right"), ("y2", "ymax", "bottom"))
_SIZES = (("x",), ("y",), ("width", "w"), ("height", "h"))


@dataclass(frozen=True)
class Boxes:
    """A line per box. Images and classes are named by text."""

    images: list[str]
    classes: list[str]
    boxes: NDArray[np.float64]  # x, y, width and height
    confidences: NDArray[np.float64]
    is_crowd: NDArray[np.bool_]
    fields: pa.Table  # a line per image that the file lists, with its name in the first column
    class_names: dict[str, str]  # by COCO's number


class _Box(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    score: float = float("nan")
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Coco(msgspec.Struct):
    annotations: list[_Box]
    images: list[dict[str, Any]] = []
    categories: list[_Category] = []


def _from_json(path: Path, encoding: str | None) -> Boxes:
    """COCO's annotations or results, or else an array of records that has the columns of a table of boxes."""
    encoding = json_encoding_of(path, encoding)
    with open_text(path, encoding) as file:
        text = file.read()
    try:
        document = msgspec.json.decode(standard_json(text.encode()), type=_Coco | list[_Box])
    except msgspec.DecodeError as error:
        if text.lstrip().startswith("[") and '"bbox"' not in text:
            return _from_table(path, encoding)
        raise DataError(f"{path.name} is neither COCO's annotations nor its results: {error}.") from None
    coco = document if isinstance(document, _Coco) else _Coco(document)
    boxes = coco.annotations
    images = coco.images or [{"id": one} for one in dict.fromkeys(box.image_id for box in coco.annotations)]
    names = dict.fromkeys(["id", *(name for image in images for name in image)])
    texts = {name: [None if image.get(name) is None else as_text(image[name]) for image in images] for name in names}
    return Boxes(
        [str(box.image_id) for box in boxes],
        [str(box.category_id) for box in boxes],
        np.array([box.bbox for box in boxes], np.float64).reshape(-1, 4),
        np.array([box.score for box in boxes], np.float64),
        np.array([box.iscrowd for box in boxes], bool),
        pa.table({name: pa.array(column, pa.string()) for name, column in texts.items()}),
        {str(one.id): one.name for one in coco.categories},
    )


def _from_table(path: Path, encoding: str | None) -> Boxes:
    """A line with an image and no box says that the image has none."""
    file = TableFile(path, ["image", "class", "x1", "x"], encoding=encoding)
    has_corners = file.find(*_CORNERS[2]) is not None
    sides = [
        file.find(*names) or file.require(names[0], "A box is x1, y1, x2, y2 or x, y, width, height.")
        for names in (_CORNERS if has_corners else _SIZES)
    ]
    image = file.find("image_id", "filename", "file_name") or file.require("image")
    kind = file.find("category", "category_id", "label") or file.require("class")
    confidence = file.find("confidence", "score")
    table = file.read([*sides, *filter(None, [confidence])])
    if not len(table):
        return Boxes([], [], np.zeros((0, 4)), np.zeros(0), np.zeros(0, bool), table.select([image]), {})
    boxes = np.column_stack([floats(table[side]) for side in sides])
    images = read_ids(table[image], file.name).to_pylist()
    boxes[:, 2:] -= boxes[:, :2] * has_corners
    kept = np.flatnonzero(~np.isnan(boxes).all(axis=1))
    classes = table[kind].to_pylist()
    if None in images or any(classes[at] is None for at in kept):
        raise DataError(f"Every line of {file.name} needs an image, and every box a class.")
    images = [name.strip() for name in images]
    firsts = np.sort(np.unique(images, return_index=True)[1])
    return Boxes(
        [images[at] for at in kept],
        [as_text(classes[at]).strip() for at in kept],
        boxes[kept],
        floats(table[confidence])[kept] if confidence else np.full(len(kept), np.nan),
        np.zeros(len(kept), bool),
        table.take(firsts)
        .drop_columns(image)
        .add_column(0, image, pa.array([images[at] for at in firsts], pa.string())),
        {},
    )


def read_boxes(path: Path, encoding: str | None = None) -> Boxes:
    check_encoding(encoding)
    read = _from_json if path.suffix.lower() == ".json" and path.is_file() else _from_table
    found = read(path, encoding)
    if len(bad := np.flatnonzero(~np.isfinite(found.boxes).all(axis=1) | (found.boxes[:, 2:] < 0).any(axis=1))):
        raise DataError(
            f"{path.name} has a box in the image {found.images[bad[0]]} that lacks a side, or whose size is below 0."
        )
    return found
