"""A sheet for people to label. It shows no model's answer, which would sway them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from shadowserve.files.labels import OWN_COLUMNS
from shadowserve.files.writing import write_table, write_workbook
from shadowserve.insight.cases import Cases
from shadowserve.models.inputs import Input
from shadowserve.names import plain
from shadowserve.store.field_types import OTHER_FIELDS, Fields


def _save_pictures(cases: Cases, field: str, folder: Path, prefix: int) -> None:
    """The sheet then names each picture's file."""
    from shadowserve.models.onnx.feeds import UnfitError
    from shadowserve.models.onnx.images import decoded

    folder.mkdir(mode=0o700, exist_ok=True)
    for number, row in enumerate(cases.fields, start=1):
        with suppress(UnfitError):
            content = decoded(str(row.get(field)))
            path = folder / f"{number}-{prefix}.{'png' if content[1:4] == b'PNG' else 'jpg'}"
            path.write_bytes(content)
            row[field] = f"{folder.name}/{path.name}"


def write_sheet(cases: Cases, inputs: Sequence[Input], path: Path) -> None:
    for index, spec in enumerate(one for one in inputs if one.type == "image"):
        _save_pictures(cases, spec.name, path.with_name(f"{path.stem}-pictures"), index + 1)
    fields = Fields([spec.name for spec in inputs])
    sent = fields.read(list(map(msgspec.json.encode, cases.fields)))
    columns = {"id": pa.array(cases.ids, pa.string()), "label": pa.nulls(len(cases), pa.string())}
    fields.settle([sent])
    others = [OTHER_FIELDS] if fields.has_others else []
    taken = {"", *map(plain, (*OWN_COLUMNS, *others))}
    names = [
        f"feature:{name}" if plain(name) in taken or name.startswith("feature:") else name for name in fields.types
    ]
    columns.update(zip((*names, *others), fields.columns(sent), strict=True))
    if "probability" in cases.columns:
        columns["selection_probability"] = pa.array(cases.columns["probability"])
    batch = pa.record_batch(columns)
    if path.suffix.lower() == ".xlsx":
        write_workbook(path, batch)
    else:
        write_table(path, batch.schema, [batch])
