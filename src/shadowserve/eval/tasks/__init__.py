"""The kinds of model that can be evaluated. Each is a module and an entry here."""

from collections.abc import Callable

from shadowserve.eval.rows import Rows
from shadowserve.eval.tasks.base import Task
from shadowserve.eval.tasks.binary import Binary
from shadowserve.eval.tasks.multiclass import Multiclass
from shadowserve.eval.tasks.regression import Regression

TASKS: dict[str, Callable[[tuple[str, ...]], Task]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "regression": Regression,
}
# Each of these modules has `read(path, options) -> Units`.
UNIT_TASKS = {name: f"{__name__}.{name}" for name in ("ranking", "matching", "detection", "text", "judged")}


def task_of(rows: Rows) -> Task:
    return rows.units or TASKS[rows.task](rows.classes)
