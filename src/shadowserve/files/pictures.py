"""A table's column of pictures, whose cells may name files beside the table."""

import base64
import re
from pathlib import Path

import pyarrow as pa

_NAME = re.compile(r"\.(png|jpe?g)\s*\Z", re.IGNORECASE)  # base64 has no full stop


def with_contents(column: pa.Array | pa.ChunkedArray, folder: Path) -> pa.Array:
    """Each picture in base64. A cell that names no file stays as it is."""

    def content(cell: object) -> object:
        if isinstance(cell, dict):  # as Hugging Face's data sets keep a picture
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, str) and _NAME.search(cell[-20:]) and (path := folder / cell.strip()).is_file():
            cell = path.read_bytes()
        return base64.b64encode(cell).decode() if isinstance(cell, bytes) else cell if cell is None else str(cell)

    return pa.array(map(content, column.to_pylist()), pa.large_string())
