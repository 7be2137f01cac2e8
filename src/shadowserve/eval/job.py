"""One whole evaluation of some rows, with whatever else is wanted of them."""

from dataclasses import dataclass
from pathlib import Path

from shadowserve.config.evaluation import Evaluation
from shadowserve.eval import evaluation
from shadowserve.eval.exhibits import Exhibits, exhibits
from shadowserve.eval.results import Report
from shadowserve.eval.rows import Rows


@dataclass(frozen=True)
class Evaluated:
    report: Report
    exhibits: Exhibits | None = None
    importance: dict[str, dict[str, float]] | None = None  # of an endpoint's models, with the exhibits
    since: int | None = None


def evaluate_rows(rows: Rows, settings: Evaluation, sweep: Path | None, with_exhibits: bool) -> Evaluated:
    rows = evaluation.with_thresholds(rows)
    report = evaluation.evaluate(rows, settings.gate)
    if sweep is not None:
        evaluation.write_sweeps(rows, rows.models, sweep)
    return Evaluated(report, exhibits(rows, report, settings.report) if with_exhibits else None)
