"""Entity matching. A subject is merged with its best candidate if that reaches the threshold, and is otherwise new.

A wrong merge joins it to another entity, and a needless new entity is made although it has a match. Both are
shares of all subjects. A missed match is a subject that has one and does not get it, as a share of those that have.
"""

from pathlib import Path
from typing import Any

import numpy as np

from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Judged, Numbers, present, run_starts
from shadowserve.eval.tallies import Pile
from shadowserve.eval.tasks.base import Metric, Summary
from shadowserve.eval.tasks.groups import Groups, read_groups
from shadowserve.eval.tasks.units import Positions, Units, UnitTask, mean_of, stops, summary_of_sums

METRICS = {"accuracy": Metric(), "precision": Metric()} | dict.fromkeys(
    ("wrong_merges", "missed_matches", "needless_new"), Metric(-1)
)


def task(groups: Groups) -> UnitTask:
    has_match, choices = groups.relevant > 0, {}
    for model in groups.scores:
        order, scores = groups.ordered(model)
        best = np.full(groups.count, -np.inf)
        is_right = np.zeros(groups.count, bool)
        firsts = run_starts(groups.group[order])
        owners = groups.group[order[firsts]]
        best[owners], is_right[owners] = scores[firsts], groups.relevance[order[firsts]] > 0
        choices[model] = best, is_right

    def summarise(model: Judged, positions: Positions, weights: Numbers) -> Summary:
        best, is_right = choices[model.name]
        merges = best >= model.cut

        def sweep() -> dict[str, Any]:
            cuts, order = stops(best[positions]), np.argsort(best[positions])
            rows, total = positions[order], weights[has_match[positions]].sum()
            right, wrong, matched = (
                Pile(best[rows], weights[order] * kind[rows]).at_or_above(cuts)
                for kind in (is_right, ~is_right, has_match)
            )
            columns = {"threshold": model.sign * cuts, "right_merges": right, "wrong_merges": wrong}
            columns |= {"missed_matches": total - right, "needless_new": total - matched}
            return {"stops": {name: column.tolist() for name, column in columns.items()}}

        figures = {
            "accuracy": mean_of(np.where(merges, is_right, ~has_match)),
            "precision": mean_of(is_right, merges, "nothing is merged"),
            "wrong_merges": mean_of(merges & ~is_right),
            "missed_matches": mean_of(~(merges & is_right), has_match, "no subject has a match"),
            "needless_new": mean_of(~merges & has_match),
        }
        return summary_of_sums(figures, positions, weights, sweep)

    return UnitTask(METRICS, "accuracy", summarise)


def read(path: Path, options: TableOptions) -> Units:
    groups, fields, is_labelled = read_groups(path, options)
    scored = {model: groups.total(present(scores)) > 0 for model, scores in groups.scores.items()}
    # A subject that no model has a score for had no candidates, and every model calls it new.
    is_alone = ~np.logical_or.reduce(list(scored.values()))
    return Units(
        task(groups),
        fields,
        is_labelled,
        {model: own | is_alone for model, own in scored.items()},
        options.threshold_by_score(),
    )
