"""Ranking. Each figure is a mean over groups, and candidates that tie count as if they were in a random order.

A group without a relevant candidate has a precision, NDCG and reciprocal rank of 0, and no recall or AUC.
"""

from pathlib import Path

import numpy as np

from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Numbers, present, run_starts
from shadowserve.eval.tasks.base import Metric
from shadowserve.eval.tasks.groups import Groups, read_groups
from shadowserve.eval.tasks.units import OfSums, Positions, Units, UnitTask, mean_of, sum_by, task_of_sums

METRICS = dict.fromkeys(("ndcg_at_k", "ndcg", "precision_at_k", "recall_at_k", "mrr", "group_auc"), Metric())


def _ranks(group: Positions) -> Positions:
    """From 0, for lines that are in the order of their groups."""
    return np.arange(len(group)) - np.searchsorted(group, group)


def _best_gains(groups: Groups, top: int) -> tuple[Numbers, Numbers]:
    """The discounted gain of the best order: of the first k, and of all."""
    group = np.concatenate([groups.group, np.repeat(np.arange(groups.count), list(map(len, groups.unoffered)))])
    gains = np.concatenate([groups.relevance, *filter(len, groups.unoffered)])
    group, gains = group[gains > 0], gains[gains > 0]
    order = np.lexsort((-gains, group))
    ranks = _ranks(group := group[order])
    gains = gains[order] / np.log2(ranks + 2)
    return sum_by(group, gains * (ranks < top), groups.count), sum_by(group, gains, groups.count)


def _reciprocal_rank(start: int, size: int, hits: int) -> float:
    """The mean, over all orders of some tied candidates, of one over the rank of the first relevant one."""
    places = np.arange(size - hits + 1)
    none_yet = np.cumprod(np.append(1, 1 - hits / (size - places[:-1])))
    return float((none_yet * hits / (size - places) / (start + places + 1)).sum())


def _figures(groups: Groups, model: str, top: int, best: tuple[Numbers, Numbers]) -> dict[str, OfSums | str]:
    order, scores = groups.ordered(model)
    group, relevance = groups.group[order], groups.relevance[order]
    ranks = _ranks(group)
    starts = np.union1d(run_starts(group), run_starts(scores))
    sizes, owner = np.diff(starts, append=len(group)), group[starts]
    gain, hits = (
        np.add.reduceat(values, starts) if len(starts) else values for values in (relevance, (relevance > 0) * 1.0)
    )

    def total(values: Numbers) -> Numbers:
        return sum_by(group, values, groups.count)

    def share(above: Numbers, below: Numbers) -> Numbers:
        return np.asarray(np.divide(above, below, out=np.zeros(groups.count), where=below > 0))

    discounted = np.repeat(gain / sizes, sizes) / np.log2(ranks + 2)
    found = total(np.repeat(hits / sizes, sizes) * (ranks < top))
    firsts = np.flatnonzero(hits)[run_starts(owner[hits > 0])]
    reciprocal = np.zeros(groups.count)
    reciprocal[owner[firsts]] = 1 / (ranks[starts[firsts]] + 1)
    for tie in firsts[hits[firsts] < sizes[firsts]]:
        reciprocal[owner[tie]] = _reciprocal_rank(ranks[starts[tie]], sizes[tie], int(hits[tie]))
    positives = groups.total(groups.relevance > 0)
    negatives = groups.total(groups.relevance == 0)
    # The ranks of the relevant candidates exceed their least possible sum by the pairs that are the wrong way round.
    wrong = np.bincount(owner, hits * (ranks[starts] + (sizes - 1) / 2), groups.count) - positives * (positives - 1) / 2
    return {
        "ndcg_at_k": mean_of(share(total(discounted * (ranks < top)), best[0])),
        "ndcg": mean_of(share(total(discounted), best[1])),
        "precision_at_k": mean_of(found / top),
        "recall_at_k": mean_of(share(found, groups.relevant), groups.relevant > 0, "no group has a relevant candidate"),
        "mrr": mean_of(reciprocal),
        "group_auc": mean_of(
            1 - share(wrong, positives * negatives), positives * negatives > 0, "no group has candidates of both kinds"
        ),
    }


def task(groups: Groups, top: int) -> UnitTask:
    best = _best_gains(groups, top)
    return task_of_sums(METRICS, "ndcg_at_k", {model: _figures(groups, model, top, best) for model in groups.scores})


def read(path: Path, options: TableOptions) -> Units:
    groups, fields, is_labelled = read_groups(path, options)
    scored = {model: groups.total(present(scores)) > 0 for model, scores in groups.scores.items()}
    return Units(task(groups, options.top), fields, is_labelled, scored)
