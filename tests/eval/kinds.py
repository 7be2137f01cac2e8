"""Made-up boxes and sentences, and how often intervals on them hold the truth."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from shadowserve.eval.engine import Engine
from shadowserve.eval.options import TableOptions
from shadowserve.eval.rows import Judged
from shadowserve.eval.tasks import detection, judged, text

WORDS = {
    "English": "The cat cats sat sits on a mat, today it was running home.".split(),
    "Chinese": list("今天天气很好我们去公园散步"),
}


def sentences(count, language, seed=0):
    """Two references and an output for each."""
    random, words = np.random.default_rng(seed), np.array(WORDS[language])
    bases = [random.choice(words, random.integers(4, 12)) for _ in range(count)]

    def varied(base, share):
        changed = np.where(random.random(len(base)) < share, random.choice(words, len(base)), base)
        return (" " * (language == "English")).join(changed[: len(base) - random.integers(2)])

    return [[varied(base, share) for base in bases] for share in (0, 0.15, 0.3)]


def write_detections(folder, images, seed):
    random, truth, found = np.random.default_rng(seed), [], {"old": [], "new": []}
    for image in range(1, images + 1):
        for is_real in random.random(random.integers(0, 7)) < 0.7:
            box = np.append(random.uniform(0, 200, 2), random.uniform(20, 120, 2))
            place = {"image_id": image, "category_id": int(random.choice([1, 2, 7]))}
            more = {"id": len(truth) + 1, "area": box[2] * box[3], "iscrowd": int(random.random() < 0.05)}
            truth += [place | more | {"bbox": box.tolist()}] * int(is_real)
            for name, noise in (("old", 6), ("new", 4)):
                for _ in range(random.choice(3, p=[0.15, 0.75, 0.1])):
                    score = round(random.uniform(0, 0.7) + 0.3 * is_real, 2)
                    found[name].append(
                        place | {"bbox": np.abs(box + random.normal(0, noise, 4)).tolist(), "score": score}
                    )
    pictures = [{"id": at, "camera": "ab"[at % 2]} for at in range(images, 0, -1)]
    categories = [{"id": at, "name": f"thing {at}"} for at in (1, 2, 7, 9)]
    found["truth"] = {"info": {}, "images": pictures, "annotations": truth, "categories": categories}
    for name, document in found.items():
        (folder / f"{name}.json").write_text(json.dumps(document))


def coverage(metric, runs, population=3000, size=300):
    """Samples are drawn from a population whose own difference is the truth."""
    with tempfile.TemporaryDirectory() as name:
        if metric == "map":
            write_detections(folder := Path(name), population, seed=1)
            units = detection.read(
                folder / "truth.json", TableOptions(scores=[str(folder / f"{one}.json") for one in ("old", "new")])
            )
        else:
            pd.DataFrame(dict(zip(("label", "new", "old"), sentences(population, "English"), strict=True))).to_parquet(
                path := Path(name, "t.parquet")
            )
            units = text.read(path, TableOptions(scores=["old", "new"], metrics=[metric]))
    models, random = list(map(Judged, units.is_scored)), np.random.default_rng(0)

    def gain(positions):
        batch = {"label": np.zeros(len(positions))} | {model.column: positions * 1.0 for model in models}
        return Engine(units.task, models, [batch]).measure()[0].comparisons[models[1].name].metrics[metric]

    truth = gain(np.arange(population)).value
    gains = [gain(random.choice(population, size, replace=False)) for _ in range(runs)]
    # Without replacement, a sample is nearer to the population than an interval allows for.
    return np.mean([abs(one.value - truth) <= (one.high - one.value) * (1 - size / population) ** 0.5 for one in gains])


def judged_coverage(runs, lenience, size=3000, sampled=100):
    """70% of the outputs are good, and the judge also passes a share of the others."""
    random, held = np.random.default_rng(0), 0
    for _ in range(runs):
        is_good = random.random(size) < 0.7
        people = np.where(np.arange(size) < sampled, is_good, np.nan)
        task = judged.task({"m": 1.0 * (is_good | (random.random(size) < lenience))}, {"m": people}, True)
        (found,) = Engine(task, [Judged("m")], [{"label": np.zeros(size), "score:m": np.arange(size) * 1.0}]).measure()
        held += (figure := found.models["m"].metrics["quality"]).low <= 0.7 <= figure.high
    return held / runs
