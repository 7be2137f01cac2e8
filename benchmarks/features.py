"""Every feature through every interface, on a usual project and with each of its sizes ten times as large."""

import json
import statistics
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from xgboost import XGBClassifier

import shadowserve
from tests import lending, networks
from tests.eval import kinds
from tests.store.logs import Log
from tests.support import Gateway, write_service

from . import workloads
from .measuring import SHADOWSERVE, choose, cost, heading, line, race, scratch

_BATCH = 500
_HELD_BACK = 5000  # rows for training


@dataclass(frozen=True)
class Shape:
    rows: int = 20_000
    numbers: int = 20
    texts: int = 2  # fields of 200 long categories each
    classes: int = 2
    segments: int = 20
    endpoints: int = 5


USUAL = Shape()
SHAPES = {
    "Small": replace(USUAL, rows=500, endpoints=1),
    "Usual": USUAL,
    "Long": replace(USUAL, rows=200_000),
    "Wide": replace(USUAL, numbers=200),
    "Texts": replace(USUAL, texts=20),
    "Classes": replace(USUAL, classes=20),
    "Segments": replace(USUAL, segments=200),
    "Endpoints": replace(USUAL, endpoints=50),
}


def _customers(shape):
    count, random = shape.rows + _HELD_BACK, np.random.default_rng(1)
    values, labels = workloads.sample(count, shape.numbers, seed=3, classes=shape.classes)
    rows = workloads.frame(values).astype(float).round(4)
    words = np.array([f"Zweigstelle Nº {at}, an der Bundesstraße" for at in range(200)])
    return rows.assign(**{f"t{at}": random.choice(words, count) for at in range(shape.texts)}), labels


def _seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _command(folder, text):
    statuses = (0, 1) if text.startswith(("check", "monitor")) else (0,)
    return cost(*SHADOWSERVE, *text.split(), cwd=folder, statuses=statuses).seconds


def _models(folder, shape, rows, labels):
    options = {"project": folder, "sample": rows, "trained_until": "2020-01-01", "announce": str}
    options |= {"positive": 1} if shape.classes == 2 else {}
    for name, trees in (("old", 20), ("third", 30), ("new", 60)):
        steps = make_column_transformer(
            (StandardScaler(), make_column_selector("^f")), (OrdinalEncoder(), make_column_selector("^t"))
        )
        fitted = make_pipeline(steps, XGBClassifier(n_estimators=trees, max_depth=4, max_bin=32)).fit(rows, labels)
        started = time.perf_counter()
        shadowserve.pack(fitted, name=name, **options)
    yield "Python: `pack`, s", time.perf_counter() - started
    yield "`inspect`, s", _command(folder, "inspect new:1")


def _scoring(folder, rows):
    model, row = shadowserve.load(folder / "models/new/1"), rows[:1].to_dict("records")[0]
    best = race({"one": lambda: model.predict(row), "all": lambda: model.predict(rows)}, rounds=2)
    yield "Python: one row, µs", best["one"] * 1e6
    yield "Python: all rows, µs a row", best["all"] * 1e6 / len(rows)
    rows.to_csv(folder / "rows.csv", index=False)
    yield "`predict`, s", _command(folder, "predict new:1 rows.csv --output=scored.csv")


def _tensors(rows):
    kinds = {name: "FP64" if name[0] == "f" else "BYTES" for name in rows}
    inputs = [{"name": one, "datatype": kinds[one], "shape": [len(rows)], "data": rows[one].tolist()} for one in rows]
    return {"inputs": inputs}


def _serving(folder, shape, rows, labels):
    for at in range(shape.endpoints):
        write_service(folder, f"e{at}", 'champion: {model: "old:1"}\nchallengers: [{model: "new:1"}]\nentity: who')
    write_service(folder, "idle", 'champion: {model: "new:1"}')
    write_service(folder, "e0", "segments: [branch]\nchecks: [{name: more, add: {f5: 1}}]", "eval")
    started = time.perf_counter()
    with Gateway(folder, probe="/readyz") as gateway:
        yield "`serve` is ready, s", time.perf_counter() - started

        def median(route, document, repeats):
            body = json.dumps(document).encode()
            calls = (
                _seconds(lambda: gateway.client.post(route, content=body).raise_for_status()) for _ in range(repeats)
            )
            return statistics.median(calls) * 1000

        sent = rows.assign(who=rows.index, branch=rows.index % shape.segments).to_dict("records")
        sent = [{"id": at, "features": row} for at, row in enumerate(sent)]
        for count, repeats in ((1, 50), (_BATCH, 5)):
            yield f"HTTP: {count} a request, ms", median("/v1/endpoints/idle/predict", {"rows": sent[:count]}, repeats)
            yield f"`/v2`: {count} a request, ms", median("/v2/models/idle/infer", _tensors(rows[:count]), repeats)
        for start in range(0, len(sent), _BATCH):
            gateway.batch("e0", sent[start : start + _BATCH])
        for at in range(1, shape.endpoints):
            gateway.batch(f"e{at}", sent[:_BATCH])
        _command(folder, "drain")
        gateway.label("e0", {"100": int(labels[100])}).raise_for_status()  # starts the process that stores labels
        given = [{"id": at, "label": int(labels[at])} for at in range(100)]
        yield "HTTP: 100 labels, ms", median("/v1/endpoints/e0/labels", {"labels": given}, 1)
        yield "HTTP: `/metrics`, ms", 1000 * _seconds(lambda: gateway.client.get("/metrics").raise_for_status())
        yield "`status`, s", _command(folder, "status")


def _judging(folder, shape, labels):
    pd.DataFrame({"label": labels[: len(labels) // 2]}).to_csv(folder / "labels.csv", index_label="id")
    first = ["labels e0 labels.csv", "backfill e0 third:1", "evaluate e0", "evaluate e0 --html=page.html"]
    for text in (*first, *["threshold e0 --recall=0.8"] * (shape.classes == 2), "export e0 log.parquet", "monitor"):
        yield f"`{text.split()[0]}{' --html' * ('html' in text)}`, s", _command(folder, text)
    yield "`status` with no gateway, s", _command(folder, "status")
    shadowserve.evaluate("e0", project=folder)
    yield "Python: `evaluate`, s", _seconds(lambda: shadowserve.evaluate("e0", project=folder))
    with Gateway(folder, command=("shadowserve", "ui"), probe="/") as dashboard:
        dashboard.client.get("/endpoints/e0/line")
        yield "Dashboard: a line, s", _seconds(lambda: dashboard.client.get("/endpoints/e0/line").raise_for_status())
    probing = ["estimate e0", "failures e0", "diversity e0", "check e0", "advise e0 --human=1% --training=5%"]
    changing = ["promote e0 new:1", "rollback e0"]
    for text in (*probing, "sample e0 --budget=100", *changing, "history e0", "erase e0 7"):
        yield f"`{text.split()[0]}`, s", _command(folder, text)


def _features(shape):
    rows, labels = _customers(shape)
    live, outcomes = rows[_HELD_BACK:].reset_index(drop=True), labels[_HELD_BACK:]
    with scratch() as folder:
        yield "`init`, s", _command(folder, "init --empty")
        yield from _models(folder, shape, rows[:_HELD_BACK], labels[:_HELD_BACK])
        yield from _scoring(folder, live)
        yield from _serving(folder, shape, live, outcomes)
        yield from _judging(folder, shape, outcomes)


def _show(title, columns):
    heading(title, *columns)
    for name in next(iter(columns.values())):
        figures = (column.get(name) for column in columns.values())
        line(
            name,
            *(
                "" if one is None else f"{one:.2f}" if one < 0.095 else f"{one:.1f}" if one < 10 else f"{one:,.0f}"
                for one in figures
            ),
        )


def endpoints():
    _show("", {title: dict(_features(shape)) for title, shape in SHAPES.items()})


def _tables(count):
    random, models = np.random.default_rng(0), "--score=old --score=new"
    with scratch() as folder:
        pairs = pd.DataFrame(random.random((20 * count, 2)), columns=["old", "new"])
        pairs.assign(group=pairs.index // 20, label=1 * (pairs["new"] > 0.9)).to_csv(folder / "pairs.csv", index=False)
        for task in ("ranking", "matching"):
            yield (
                task.title(),
                _command(folder, f"evaluate pairs.csv --task={task} --group=group --label=label {models}"),
            )
        kinds.write_detections(folder, count, 0)
        yield "Detection", _command(folder, "evaluate truth.json --task=detection --score=old.json --score=new.json")
        texts = dict(zip(("reference", "old", "new"), kinds.sentences(count, "English"), strict=True))
        pd.DataFrame(texts).to_csv(folder / "texts.csv", index=False)
        yield "Text", _command(folder, f"evaluate texts.csv --task=text --label=reference {models}")
        file = networks.text_files(folder / "exported")
        networks.packed(folder, "judge", file, preprocess=file.parent, positive=1)
        yield "Judged", _command(folder, f"evaluate texts.csv --task=judged --judge=judge:1 --good=1 {models}")
        yield "`judge`", _command(folder, "judge judge:1 texts.csv --column=new --output=judged.csv")


def tables():
    _show("Seconds", {f"{count:,}": dict(_tables(count)) for count in (100, 1000, 10_000)})


def _posted(gateway, route, documents):
    bodies = [json.dumps(document).encode() for document in documents]
    return _seconds(lambda: [gateway.client.post(route, content=body).raise_for_status() for body in bodies])


def _media(folder, count):
    """The networks are tiny, so these are the times of everything around them."""
    networks.pack_pictures(folder)
    file = networks.text_files(folder / "tokens")
    networks.packed(folder, "texts", file, preprocess=file.parent, positive=1)
    pictures = [networks.sent(networks.picture(at, (64, 64)), "JPEG") for at in range(count)]
    sent = {"pictures": ("image", pictures), "texts": ("text", kinds.sentences(count, "English")[0])}
    for name in sent:
        write_service(folder, name, f'champion: {{model: "{name}:1"}}')
    with Gateway(folder, probe="/readyz") as gateway:
        for name, (field, values) in sent.items():
            model, rows = shadowserve.load(folder / f"models/{name}/1"), pd.DataFrame({field: values})
            yield f"{name.title()}: Python", _seconds(partial(model.predict, rows))
            rows.to_csv(folder / "rows.csv", index=False)
            yield f"{name.title()}: `predict`", _command(folder, f"predict {name}:1 rows.csv --output=scored.csv")
            parts = [values[start : start + 50] for start in range(0, count, 50)]
            batches = [{"rows": [{"features": {field: one}} for one in part]} for part in parts]
            yield f"{name.title()}: HTTP", _posted(gateway, f"/v1/endpoints/{name}/predict", batches)
            tensors = [{"name": field, "datatype": "BYTES", "shape": [len(part)], "data": part} for part in parts]
            yield (
                f"{name.title()}: `/v2`",
                _posted(gateway, f"/v2/models/{name}/infer", [{"inputs": [one]} for one in tensors]),
            )


def _remote(folder, count):
    """The challenger is served by a second gateway, through /v2."""
    (rows, labels), far = lending.applicants(count, seed=1), folder / "far"
    for project in (folder, far):
        project.mkdir(exist_ok=True)
        lending.build(project)
    write_service(far, "loans", 'champion: {model: "plain:1"}')
    with Gateway(far) as gateway:
        remote = {"url": f"{str(gateway.client.base_url).rstrip('/')}/v2/models/loans", "output": "score", "rate": 1000}
        challenger = {"model": "far:1", "remote": remote | {"fields": lending.INPUTS, "optional": ["dti"]}}
        write_service(folder, "loans", json.dumps({"champion": {"model": "plain:1"}, "challengers": [challenger]}))
        with Log(folder, "loans") as log:
            log.write(list(map(str, range(count))), lending.as_requests(rows))
        yield "A remote challenger: `drain`", _command(folder, "drain")
        assert gateway.metric("rows_total") >= count
    votes = {f"voter{at}": labels ^ (np.random.default_rng(at).random(count) < 0.1) for at in range(3)}
    pd.DataFrame(votes).to_csv(folder / "votes.csv", index_label="id")
    yield (
        "Three votes a row: `labels`",
        _command(folder, "labels loans votes.csv --label=voter0 --label=voter1 --label=voter2"),
    )


def _served(count):
    for measure in (_media, _remote):
        with scratch() as folder:
            yield from measure(folder, count)


def served():
    _show("Seconds", {f"{count:,}": dict(_served(count)) for count in (100, 1000, 10_000)})


if __name__ == "__main__":
    choose([endpoints, tables, served])
