"""Object detection, by COCO's rules: pycocotools matches the boxes, at most 100 for each image and class.

Mean average precision is over the classes that occur and the IoU levels 0.5 to 0.95, interpolated at 101 recalls.
Its interval is that of the same figure without interpolation. The unit is an image.
"""

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shadowserve.errors import DataError, listing
from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Judged, Numbers
from shadowserve.eval.tallies import Pile
from shadowserve.eval.tasks.base import Metric, Summary
from shadowserve.eval.tasks.box_matches import Matches, as_coco, match
from shadowserve.eval.tasks.units import OfSums, Positions, Units, UnitTask, stops, sum_by, summary_of_sums
from shadowserve.files.boxes import Boxes, read_boxes
from shadowserve.names import class_key

_RECALLS = np.linspace(0, 1, 101)
_AVERAGES = {"map": slice(0, 10), "map_50": slice(0, 1), "map_75": slice(5, 6)}
METRICS = dict.fromkeys((*_AVERAGES, "precision", "recall", "f1", "mean_iou"), Metric())
_NO_BOXES = "no image has a box"


def _average_precision(hits: Numbers, misses: Numbers, true: float) -> tuple[Numbers, Numbers, Numbers]:
    """For one class, at each level: the figure, how each box's weight raises it, and how a true box's lowers it."""
    right = hits.cumsum(axis=1)
    flagged = np.maximum((hits + misses).cumsum(axis=1), 1e-300)
    precision = right / flagged
    best = np.maximum.accumulate(np.pad(precision, ((0, 0), (0, 1)))[:, ::-1], axis=1)[:, ::-1]
    values = np.array(
        [line[np.searchsorted(recall, _RECALLS)].mean() for line, recall in zip(best, right / true, strict=True)]
    )
    pull, drag = ((hits * one / flagged)[:, ::-1].cumsum(axis=1)[:, ::-1] for one in (1.0, precision))
    effects = ((hits > 0) * (precision + pull - drag) - (misses > 0) * drag) / true
    return values, effects, (hits * precision).sum(axis=1) / true**2


class _Detector:
    def __init__(
        self, matches: Mapping[str, Matches], true: tuple[Positions, Positions], images: int, classes: Sequence[str]
    ) -> None:
        self._matches, self._true, self._images, self._classes = matches, true, images, classes

    def _by_image(self, images: Positions, values: Any = None) -> Numbers:
        return sum_by(images, values, self._images)

    def _averages(self, found: Matches, weights: Numbers) -> tuple[dict[str, Numbers], dict[str, Numbers]]:
        """By class, the average precision at each level; and for each mean of those, each image's influence."""
        images, classes = self._true
        totals = np.bincount(classes, weights[images], len(self._classes))
        by_class = {}
        effects = np.zeros((10, len(found.images)))
        losses = np.zeros((10, len(self._classes)))
        for kind in np.flatnonzero(totals).tolist():
            own = np.arange(*np.searchsorted(found.classes, [kind, kind + 1]))
            own = own[weights[found.images[own]] > 0]
            hits, misses = (one[:10, own] * weights[found.images[own]] for one in (found.hits, found.misses))
            by_class[self._classes[kind]], effects[:, own], losses[:, kind] = _average_precision(
                hits, misses, totals[kind]
            )
        influences = {
            name: (
                self._by_image(found.images, effects[levels].mean(axis=0))
                - self._by_image(images, losses[levels].mean(axis=0)[classes])
            )
            / len(by_class)
            for name, levels in _AVERAGES.items()
            if by_class
        }
        return by_class, influences

    def summarise(self, model: Judged, positions: Positions, weights: Numbers) -> Summary:
        found = self._matches[model.name]
        each = self._by_image(positions, weights)
        is_kept = found.confidences >= model.cut
        true = self._by_image(self._true[0])
        hits, misses, shared = (
            self._by_image(found.images, one * is_kept)
            for one in (found.hits[-1], found.misses[-1], found.hits[-1] * found.overlaps)
        )
        figures = {
            "precision": OfSums(np.column_stack([hits, hits + misses]), "no box reaches the threshold"),
            "recall": OfSums(np.column_stack([hits, true]), _NO_BOXES),
            "f1": OfSums(np.column_stack([2 * hits, hits + misses + true]), _NO_BOXES),
            "mean_iou": OfSums(np.column_stack([shared, hits]), "no box is matched"),
        }
        by_class, influences = self._averages(found, each)

        def details() -> dict[str, Any]:
            order = np.argsort(found.confidences)
            cuts = stops(found.confidences[each[found.images] > 0])
            right, wrong = (
                Pile(found.confidences[order], (one[-1] * each[found.images])[order]).at_or_above(cuts)
                for one in (found.hits, found.misses)
            )
            with np.errstate(invalid="ignore"):
                columns = {"threshold": cuts, "tp": right, "fp": wrong, "fn": each @ true - right}
                columns |= {"precision": right / (right + wrong), "recall": right / (each @ true)}
            return {
                "stops": {name: column.tolist() for name, column in columns.items()},
                "average_precision_by_class": {name: float(levels.mean()) for name, levels in by_class.items()},
            }

        counted = summary_of_sums(figures, positions, weights, details)

        def influence(labels: Numbers, scores: Numbers) -> Iterator[tuple[str, Numbers]]:
            yield from counted.influence(labels, scores)
            yield from ((name, one[scores.astype(np.intp)]) for name, one in influences.items())

        means = {
            name: float(np.mean([one[levels] for one in by_class.values()])) if by_class else _NO_BOXES
            for name, levels in _AVERAGES.items()
        }
        # An image's boxes are not independent, so a share of none or all of them has only its images as trials.
        trials = {
            name: float(np.count_nonzero(figure.columns[positions, 1]))
            for name, figure in figures.items()
            if counted.values[name] in (0, 1)
        }
        return Summary({**means, **counted.values}, influence, counted.details, trials)


def read(path: Path, options: TableOptions) -> Units:
    """`path` has the true boxes, and each score is the file of one model's."""
    if not 0 < options.iou < 1:
        raise DataError(f"--iou lies between 0 and 1, and {options.iou:g} does not.")
    truth = read_boxes(path, options.encoding)
    if not len(truth.fields):
        raise DataError(f"{path.name} lists no images.")
    models = {name: read_boxes(Path(name), options.encoding) for name in options.scores}
    names = truth.fields[0].to_pylist()
    # In COCO's order, which settles ties.
    fields = truth.fields.take(sorted(range(len(names)), key=lambda at: (len(names[at] or ""), names[at] or "")))
    images = {name: at for at, name in enumerate(fields[0].to_pylist())}
    if "file_name" in fields.column_names:
        file_names = fields["file_name"].to_pylist()
        uses = Counter(file_names)
        images = {name: at for at, name in enumerate(file_names) if uses[name] == 1} | images
    known = {
        class_key(name): name
        for name in (*truth.class_names.values(), *(truth.class_names.get(one, one) for one in truth.classes))
    }
    classes = {key: at for at, key in enumerate(known)}
    strangers = set[str]()

    def places(boxes: Boxes, name: str) -> tuple[Positions, Positions]:
        if unknown := [image for image in dict.fromkeys(boxes.images) if image not in images]:
            raise DataError(f"{name} has boxes in images that {path.name} does not list: {listing(unknown, 5)}.")
        keys = {
            one: class_key(boxes.class_names.get(one) or truth.class_names.get(one, one)) for one in set(boxes.classes)
        }
        strangers.update(one for one, key in keys.items() if key not in known)
        kinds = [classes.setdefault(keys[one], len(classes)) for one in boxes.classes]
        return np.array([images[one] for one in boxes.images], np.intp), np.array(kinds, np.intp)

    true = places(truth, path.name)
    placed = {name: places(one, name) for name, one in models.items()}
    matches = {}
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools reports its progress there
        for name, boxes in models.items():
            if not np.isfinite(boxes.confidences).all():
                raise DataError(
                    f"Every box of {name} needs a confidence. The file of true boxes comes first, without --score."
                )
            pair = (as_coco(len(names), len(classes), *one) for one in ((truth, true), (boxes, placed[name])))
            matches[name] = match(next(pair), next(pair), truth.boxes, boxes, placed[name], options.iou)
    counted = true[0][~truth.is_crowd], true[1][~truth.is_crowd]
    detector = _Detector(matches, counted, len(names), [known.get(key, key) for key in classes])
    everywhere = np.ones(len(names), bool)
    warnings = (
        [f"{path.name} has no box of the classes {listing(sorted(strangers))}, so boxes of those are all wrong."]
        if strangers
        else []
    )
    return Units(
        UnitTask(METRICS, "map", detector.summarise),
        fields,
        everywhere,
        dict.fromkeys(models, everywhere),
        options.threshold_by_score(),
        warnings,
    )
