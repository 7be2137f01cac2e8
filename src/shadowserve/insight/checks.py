"""Behavioural checks, in the manner of CheckList (Ribeiro et al., ACL 2020). They need no labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np

from shadowserve.config.checks import Behaviour
from shadowserve.errors import ProjectError, ShadowserveError, listing
from shadowserve.eval.results import Check
from shadowserve.eval.rows import Rows, present
from shadowserve.insight.cases import Cases, Logbook
from shadowserve.insight.changes import as_logged, changes
from shadowserve.insight.failures import brief
from shadowserve.insight.scoring import Answers, Scoring
from shadowserve.models.served import AsServed
from shadowserve.names import find_class

_ROWS, _HEAVY_ROWS = 2000, 100
_EXAMPLES = 3


class Counterexample(msgspec.Struct, frozen=True):
    id: str | None
    features: dict[str, Any]
    changes: dict[str, Any]
    before: str | None
    after: str


class Outcome(msgspec.Struct, frozen=True):
    check: str
    model: str
    outcome: Literal["passes", "open", "fails"]
    rows: int
    failures: int
    counterexamples: list[Counterexample] = []
    reason: str | None = None  # why it is open

    def __str__(self) -> str:
        return f'check "{self.check}": {self.reason or f"{self.failures:,} of {self.rows:,} rows fail"}'


class _Checker:
    def __init__(self, book: Logbook, scoring: Scoring, check: Behaviour) -> None:
        self._book, self._scoring, self._check, self._classes = book, scoring, check, book.rows.classes
        self._names = check.name, scoring.judged.name
        self._column = self._position(check.of) if check.of else len(self._classes or "x") - 1
        if book.rows.task == "multiclass" and not check.of and (check.score or (check.min, check.max) != (None, None)):
            raise ProjectError(f'The check "{check.name}" needs `of`, the class whose probability it is about.')

    def _position(self, name: str) -> int:
        if (position := find_class(name, self._classes)) is None:
            raise ProjectError(
                f'The check "{self._check.name}" names the class "{name}". The classes are: {listing(self._classes)}.'
            )
        return position

    def _score(self, answers: Answers, row: int) -> float:
        """In the model's own units."""
        return float(
            self._scoring.judged.sign * answers.scores[row, -1 if self._book.rows.task == "binary" else self._column]
        )

    def _shown(self, answers: Answers, row: int) -> str:
        if (error := answers.errors[row]) is not None:
            return f"no result: {error}"
        score = f"{self._score(answers, row):.6g}"
        if not self._classes:
            return score
        return self._classes[int(answers.decisions[row])] + (
            f" ({score})" if (self._book.rows.task == "binary" or bool(self._check.of)) else ""
        )

    def known_case(self, case: dict[str, Any]) -> Outcome:
        check = self._check
        answers = self._scoring.rows(list(AsServed(self._book.inputs).rows([dict(case)])))
        score = self._score(answers, 0)
        is_right = (
            (-np.inf if check.min is None else check.min) <= score <= (np.inf if check.max is None else check.max)
        )
        if is_right and (check.expect is None or answers.decisions[0] == self._position(check.expect)):
            return Outcome(*self._names, "passes", 1, 0)
        return Outcome(
            *self._names, "fails", 1, 1, [Counterexample(None, brief(case), {}, None, self._shown(answers, 0))]
        )

    def changed(self, cases: Cases) -> Outcome:
        check = as_logged(self._check, cases.fields)
        random = np.random.default_rng(0)
        most = check.rows or (_HEAVY_ROWS if self._scoring.model.is_heavy else _ROWS)
        touched = [(at, new) for at, row in enumerate(cases.fields) if (new := changes(check, row, random))][:most]
        before = self._scoring.rows([cases.fields[at] for at, _ in touched])
        after = self._scoring.rows([cases.fields[at] | new for at, new in touched])
        usable = present(before.decisions)
        moved = after.scores[:, self._column] - before.scores[:, self._column]
        if not usable.any():
            return Outcome(*self._names, "open", 0, 0, reason="it changes no logged row that the model can score")
        if check.score is None:
            harm = np.abs(moved)
            is_sound = after.decisions == before.decisions if self._classes else harm <= check.tolerance
        else:
            is_sound = (harm := moved * (-1 if check.score == "rises" else 1)) <= check.tolerance
        failed = np.flatnonzero(usable & ~(is_sound & present(after.decisions)))
        examples = [
            Counterexample(
                cases.ids[touched[row][0]],
                brief(cases.fields[touched[row][0]]),
                brief(touched[row][1]),
                self._shown(before, row),
                self._shown(after, row),
            )
            for row in failed[np.argsort(-harm[failed], kind="stable")[:_EXAMPLES]]
        ]
        outcome: Any = "fails" if len(failed) > check.max_failure_rate * usable.sum() else "passes"
        return Outcome(*self._names, outcome, int(usable.sum()), len(failed), examples)


def run_checks(book: Logbook, checks: Sequence[Behaviour], skip_champion: bool = False) -> list[Outcome]:
    """The same rows are changed each time, and for each model."""
    cases = book.cases(book.lowest(2 * max((check.rows or _ROWS for check in checks), default=0)))
    known = {
        name.casefold()
        for name in (*(spec.name for spec in book.inputs), *(key for row in cases.fields for key in row))
    }
    for check in checks:
        if unknown := [name for name in check.changed_fields() if name.casefold() not in known]:
            raise ProjectError(
                f'The check "{check.name}" changes "{unknown[0]}". The fields are: {listing(sorted(known), 30)}.'
            )
    outcomes: list[Outcome] = []
    for model in book.models[skip_champion:]:
        try:
            scoring = Scoring(book, model)
        except ShadowserveError as error:
            outcomes += (Outcome(check.name, model.name, "open", 0, 0, reason=str(error)) for check in checks)
            continue
        for check in checks:
            checker = _Checker(book, scoring, check)
            outcomes.append(checker.changed(cases) if check.case is None else checker.known_case(check.case))
    return outcomes


def with_outcomes(rows: Rows, outcomes: Sequence[Outcome]) -> Rows:
    """For the gate to count."""
    own = {
        model.name: tuple(Check(str(one), one.outcome) for one in outcomes if one.model == model.name)
        for model in rows.models
    }
    return replace(rows, models=[replace(model, behaviour=own[model.name]) for model in rows.models])
