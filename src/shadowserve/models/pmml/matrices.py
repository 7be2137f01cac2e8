"""PMML's matrices and sparse arrays."""

import numpy as np

from shadowserve.errors import ModelError
from shadowserve.models.core.graph import Matrix
from shadowserve.models.pmml.elements import Element, to_float

_MOST_CELLS = 10_000_000


def read_vector(holder: Element, size: int) -> list[float]:
    """The dense or sparse array inside an element, which must have some size."""
    array = holder.child("Array", "REAL-SparseArray")
    if array.tag == "Array":
        vector = array.numbers()
    else:
        indices, entries = (
            [n for part in array.all(tag) for n in part.numbers()] for tag in ("Indices", "REAL-Entries")
        )
        if len(indices) != len(entries) or not all(index.is_integer() and 1 <= index <= size for index in indices):
            raise ModelError("a sparse array's indices do not fit its entries or its size.")
        given = dict(zip(indices, entries, strict=True))
        default = array.number("defaultValue", 0)
        vector = [given.get(index, default) for index in range(1, size + 1)]
    if len(vector) != size:
        raise ModelError(f"a {holder.tag} has {len(vector)} numbers where {size} are needed.")
    return vector


def read_matrix(element: Element) -> Matrix:
    kind = element.choice("kind", ("any", "diagonal", "symmetric"), "any")
    lines = [one.numbers() for one in element.all("Array")]
    cells = [(one.number("row"), one.number("col"), to_float(one.text, "A MatCell")) for one in element.all("MatCell")]
    if kind == "diagonal":
        cells += [(index, index, number) for line in lines for index, number in enumerate(line, start=1)]
    else:
        cells += [(row, column, number) for row, line in enumerate(lines, 1) for column, number in enumerate(line, 1)]
    if kind == "symmetric":
        cells += [(column, row, number) for row, column, number in cells]
    rows, columns = (
        element.number(name, max((cell[axis] for cell in cells), default=0))
        for axis, name in enumerate(("nbRows", "nbCols"))
    )
    if not (
        rows > 0
        and 0 < rows * columns <= _MOST_CELLS
        and all(1 <= row <= rows and 1 <= column <= columns for row, column, _ in cells)
    ):
        raise ModelError("a Matrix has cells that do not fit its size.")
    matrix = np.full((int(rows), int(columns)), element.number("offDiagDefault", 0))
    np.fill_diagonal(matrix, element.number("diagDefault", 0))
    for row, column, number in cells:
        matrix[int(row) - 1, int(column) - 1] = number
    return matrix
