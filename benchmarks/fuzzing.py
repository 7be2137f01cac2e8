"""Damages model files at random. Each must be refused clearly or score, within seconds and without a crash.

Takes the seconds to run for, and a seed. Files that show a fault are kept in the current folder.
"""

import faulthandler
import json
import os
import random
import re
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from xgboost import XGBClassifier

import shadowserve
from tests.models.pmml_cases import CASES

from . import workloads
from .measuring import scratch

_NUMBERS = [0, -1, 1, 2, 7, 255, 2**31 - 1, 2**31, -(2**31), 2**32, 10**18, 0.5, 1e308]
_TEXTS = [*map(str, _NUMBERS), "", " ", "NaN", "INF", "true", "x", "y", "é"]
_SLOWEST = 5


def seeds():
    """The tests' PMML documents, small outside ones if they are at hand, and XGBoost models of each kind."""
    found = [("pmml", text.encode()) for text, *_ in CASES.values()]
    if reference := os.environ.get("SHADOWSERVE_REFERENCE"):
        paths = sorted(Path(reference, "corpus").rglob("*.pmml"))
        found += [("pmml", path.read_bytes()) for path in paths if path.stat().st_size < 60_000] * 3
    values, labels = workloads.sample(300, 4, classes=3, missing=0.1)
    table = workloads.frame(values).assign(kind=np.array(list("abcd"))[labels]).astype({"kind": "category"})
    kinds = [{}, {"booster": "dart"}, {"num_parallel_tree": 2}, {"multi_strategy": "multi_output_tree"}]
    for settings in [*kinds, {"booster": "gblinear", "max_depth": None}]:
        rows = table if settings in kinds[:3] else values
        fitted = XGBClassifier(**{"n_estimators": 2, "max_depth": 3, "enable_categorical": True} | settings)
        booster = fitted.fit(rows, labels).get_booster()
        found += [(kind, bytes(booster.save_raw(kind))) for kind in ("json", "ubj")] * 25
    return found


def damage_xml(content, chance):
    attributes, tags = (list(re.finditer(pattern, content)) for pattern in (rb' ([\w-]+)="([^"]*)"', rb"<(\w+)[^>]*>"))
    if not attributes or not tags:
        return content
    attribute, tag, way = chance.choice(attributes), chance.choice(tags), chance.randrange(6)
    if way < 3:
        alike = [one[2] for one in attributes if way == 1 or one[1] == attribute[1]]
        value = chance.choice(_TEXTS).encode() if way == 0 else chance.choice(alike)
        return content[: attribute.start(2)] + value + content[attribute.end(2) :]
    if way == 3:
        return content[: attribute.start()] + content[attribute.end() :]
    closing = b"</%s>" % tag[1]
    end = tag.end() if tag[0].endswith(b"/>") else content.find(closing, tag.end()) + len(closing)
    place = chance.choice([tag.start(), chance.choice(tags).end()])
    if way == 4:
        return content[: tag.start()] + content[end:]
    return content[:place] + content[tag.start() : end] + content[place:]


def damage_json(content, chance):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield from [(node, key)] * (1 + 5 * isinstance(node, dict))
            yield from places(node[key])

    document = json.loads(content)
    node, key = chance.choice(list(places(document)))
    if chance.random() < 0.2:
        del node[key]
    else:
        alike = _TEXTS if isinstance(node[key], str) else _NUMBERS
        node[key] = chance.choice(alike if chance.random() < 0.8 else [None, [], {}, [[1]], [-1], "x"])
    return json.dumps(document).encode()


def damage_bytes(content, chance):
    at = chance.randrange(len(content))
    piece = chance.choice([b"", b"\xff", b"\x7f", b"\0", b"[", chance.randbytes(1)])
    return content[:at] + piece + content[at + 1 :]


def try_file(path, chance):
    try:
        model = shadowserve.load(path)
    except shadowserve.ShadowserveError:
        return "refused"
    choices = {spec.name: [*(spec.categories or ()), *_NUMBERS, None] for spec in model.inputs}
    rows = [{name: chance.choice(values) for name, values in choices.items()} for _ in range(300)]
    batch, alone = model.predict(rows), model.predict(rows[0])
    batch.to_arrow()
    np.testing.assert_array_equal(batch.lines[0], alone.lines[0])
    return "scored"


def main(seconds=120, seed=0):
    chance, originals, outcomes = random.Random(seed), seeds(), Counter()
    deadline = time.monotonic() + seconds
    faulthandler.enable()
    with scratch() as folder:
        while time.monotonic() < deadline:
            kind, content = chance.choice(originals)
            for _ in range(chance.choice([1, 1, 2, 3])):
                content = {"pmml": damage_xml, "json": damage_json, "ubj": damage_bytes}[kind](content, chance)
            (path := folder / f"model.{kind}").write_bytes(content)
            faulthandler.dump_traceback_later(12 * _SLOWEST, exit=True)
            started = time.monotonic()
            try:
                outcome = try_file(path, chance)
                assert time.monotonic() - started < _SLOWEST, "too slow"
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                outcome = f"FAULT: {type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
                if outcome not in outcomes:
                    Path(kept := f"fault-{seed}-{len(outcomes)}.{kind}").write_bytes(content)
                    print(outcome, str(error)[:200], kept, flush=True)
            outcomes[outcome] += 1
    faulthandler.cancel_dump_traceback_later()
    print(dict(outcomes))
    sys.exit(bool(outcomes.keys() - {"refused", "scored"}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
