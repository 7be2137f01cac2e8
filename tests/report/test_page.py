import numpy as np
import pandas as pd
import pytest

from .. import lending
from ..eval.tables import traffic
from ..store.logs import Log
from ..support import run, run_json, write_service

MARKUP = "</script><img src=x onerror=alert(1)>&amp;\"'{{7*7}}"
CELLS = ("tp", "fp", "fn", "tn")


def evaluated(visit, folder, *arguments):
    document = run_json("evaluate", *arguments, "--html=report.html", cwd=folder)
    assert (folder / "report.html").stat().st_size < 2_000_000
    return document, visit((folder / "report.html").as_uri())


def from_table(visit, folder, columns, *options):
    pd.DataFrame(columns).to_parquet(folder / "scores.parquet")
    return evaluated(visit, folder, "scores.parquet", "--label=y", *options)


def shown(page):
    script = """cards => cards.map(card => [card.dataset.model, {exact: card.dataset.threshold, ...Object.fromEntries(
        [...card.querySelectorAll("[data-show]")].map(one => [one.dataset.show, one.textContent]))}])"""
    return dict(page.eval_on_selector_all(".model", script))


def matrix(card):
    return {cell: int(card[cell].replace(",", "")) for cell in CELLS}


def test_the_slider_is_exact_at_every_stop_and_moves_all_models(visit, tmp_path):
    rows = traffic(20_000)
    document, page = from_table(visit, tmp_path, rows, "--score=old", "--score=new", "--threshold=0.37")
    assert page.inner_text(".headline h2") == "Promote new."
    for name, card in shown(page).items():
        assert matrix(card) == document["models"][name]["confusion"]
        assert card["precision"] == f"{document['models'][name]['metrics']['precision']['value']:.1%}"

    stops = page.evaluate("""() => {
        const card = document.querySelector(".model"), slider = card.querySelector("input");
        return Array.from({length: Number(slider.max) + 1}, (_, at) => {
            slider.value = at;
            slider.dispatchEvent(new Event("input"));
            const cells = ["tp", "fp", "fn", "tn"].map(cell => card.querySelector(`[data-show=${cell}]`).textContent);
            return [card.dataset.threshold, ...cells];
        })}""")
    found = {float(cut): [int(count.replace(",", "")) for count in counts] for cut, *counts in stops}
    sweep = document["models"]["old"]["sweep"]
    for cut, *counts in zip(*(sweep[column] for column in ("threshold", *CELLS)), strict=True):
        assert found[cut] == counts
    for cut, counts in found.items():
        assert np.bincount(2 * (rows["old"] < cut) + (rows["y"] == 0), minlength=4).tolist() == counts

    page.click("#reset")
    page.fill("#cost-fn", "5")
    page.focus("[data-model=old] input")
    page.keyboard.press("PageDown")
    old, new = shown(page).values()
    assert float(old["exact"]) < 0.37
    assert float(new["volume"][:-1]) == pytest.approx(float(old["volume"][:-1]), abs=0.11)
    assert matrix(new)["tp"] == ((rows["new"] >= float(new["exact"])) & (rows["y"] == 1)).sum()
    assert float(new["cost"]) == pytest.approx((matrix(new)["fp"] + 5 * matrix(new)["fn"]) / 20_000, rel=1e-3)

    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_an_endpoints_page_marks_the_certified_threshold_and_its_command_applies_it(visit, project):
    challengers = '[{model: "piped:1"}, {model: "points:1", threshold: 620}]'
    write_service(project, "loans", f'champion: {{model: "plain:1"}}\nchallengers: {challengers}')
    write_service(project, "loans", "report: {certify: {precision: 0.83}}\nsegments: [region]", "eval")
    assert evaluated(visit, project, "loans")[1].inner_text(".headline h2") == "There is nothing to judge yet."

    rows, labels = lending.applicants(4000, seed=3)
    with Log(project, "loans") as log:
        days = [1_750_000_000_000_000 + number * 600_000_000 for number in range(4000)]
        log.write(list(map(str, range(4000))), lending.as_requests(rows), days)
    _, page = evaluated(visit, project, "loans")
    assert page.inner_text(".headline h2") == "Wait for labels."
    assert shown(page)["points:1"]["flagged"].startswith(f"That flags {(rows['age'] < 35).sum():,} of the 4,000")

    pd.DataFrame({"label": labels}).to_csv(project / "labels.csv", index_label="id")
    run("labels", "loans", "labels.csv", cwd=project)
    document, page = evaluated(visit, project, "loans")
    assert {name: matrix(card) for name, card in shown(page).items()} == {
        name: model["confusion"] for name, model in document["models"].items()
    }
    assert page.locator("section[id]").evaluate_all("all => all.map(one => one.id)") == (
        "verdict metrics thresholds curves distributions segments time importance rows".split()
    )
    assert page.locator(".insight h2").all_inner_texts() == ["Slices where a model does worse", "Fault clusters"]
    page.click('[data-model="piped:1"] .apply')
    certified = run_json("threshold", "loans", "--model=piped:1", "--precision=0.83", cwd=project)["threshold"]
    assert run_json(*shown(page)["piped:1"]["command"].split()[1:], cwd=project)["threshold"] == certified


def test_weighted_rows_give_the_reports_precision(visit, tmp_path):
    rows = traffic(3000)
    document, page = from_table(visit, tmp_path, rows | {"w": 9 - 8 * rows["y"]}, "--score=new", "--weight=w")
    assert matrix(shown(page)["new"]) == document["models"]["new"]["confusion"]
    assert shown(page)["new"]["precision"] == f"{document['models']['new']['metrics']['precision']['value']:.1%}"


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_markup_stays_text_and_the_page_stays_small(visit, tmp_path, task):
    rows, random = traffic(30_000), np.random.default_rng(0)
    names, options = np.array([f"{MARKUP}{number}" for number in range(900)]), [f"--task={task}"]
    if task == "binary":
        rows["y"], options = names[rows["y"]], [f"--positive={MARKUP}1"]
    elif task == "multiclass":
        truth = random.integers(0, 200, 30_000)
        rows = {name: names[(truth + (random.random(30_000) < 0.2)) % 200] for name in rows}
    rows |= {MARKUP: rows["new"], "zone": random.choice(names, 30_000)}
    _, page = from_table(visit, tmp_path, rows, "--score=old", f"--score={MARKUP}", "--by=zone", *options)
    assert page.locator("img").count() == 0
    for section in ("verdict", "metrics", "segments"):
        assert MARKUP in page.inner_text(f"#{section}")
    assert page.evaluate("() => Object.keys(Chart.instances).length") == page.locator("canvas").count() > 0
