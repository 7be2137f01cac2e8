import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shadowserve

from .. import lending
from ..lending import INPUTS, ROW, applicants, as_requests
from ..support import reference, run, run_json
from .pmml_text import document

SUM = document(
    {"income": "double", "dti": "double", "version": "double"},
    """<RegressionModel functionName="classification" normalizationMethod="logit">{schema}
    <RegressionTable targetCategory="0" intercept="-1">
    <NumericPredictor name="income" coefficient="3"/><NumericPredictor name="dti" coefficient="1"/>
    <NumericPredictor name="version" coefficient="1"/></RegressionTable>
    <RegressionTable targetCategory="1" intercept="0"/></RegressionModel>""",
    classes=["0", "1"],
)
STATISTICS = """field,missing,min,max,mean,std,25%,50%,75%
INCOME,0,0,2e5,52000,21000,3e4,5e4,7e4
dti,9,0,2.5,0.375,0.25,0.1,0.3,0.7
version,0,3,3,3,0,3,3,3
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "model.pmml").write_text(SUM)
    (tmp_path / "stats.csv").write_text(STATISTICS)
    rows = applicants(500)[0].assign(version=3)
    rows["score"] = 1 / (1 + np.exp(1 - 3 * rows["income"] / 2e5 - rows["dti"].fillna(0.375) / 2.5))
    rows.to_csv(tmp_path / "golden.csv", index=False)
    rows.round({"score": 4}).to_csv(tmp_path / "rounded.csv", index=False)
    return tmp_path


def pack(folder, **options):
    usual = {"positive": 0, "stats": folder / "stats.csv", "scale": "minmax", "fill": "mean"}
    return shadowserve.pack(folder / "model.pmml", name="m", project=folder, **usual | options)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        ("minmax", [0.25, 0.375 / 2.5, 0]),
        ("standard", [-2000 / 21000, 0, 0]),
        ("robust", [0, (0.375 - 0.3) / (0.7 - 0.1), 0]),
    ],
)
def test_statistics_fill_and_then_scale_in_exactly_their_form(files, scale, expected):
    model = pack(files, scale=scale)
    assert model.transform({"income": 50000, "version": 4}).tolist() == [expected]
    assert [spec.name for spec in model.inputs if spec.optional] == ["dti"]


def test_a_platforms_table_is_matched_by_name(files):
    model = pack(files, stats=reference("inputs", "stats-platform.csv"))
    assert model.transform({"income": 50000, "dti": 0, "version": 3}).tolist() == [[0.25, 0, 0]]


def test_only_some_inputs_can_be_scaled_and_steps_can_be_given_in_full(files):
    row = {"income": 50000, "dti": 2, "version": 3}
    assert pack(files, only=["income"]).transform(row).tolist() == [[0.25, 2, 3]]
    (files / "steps.yaml").write_text(
        "steps:\n- {step: divide, column: income, value: 1e5}\n- {step: clip, column: dti, high: 1}\n"
    )
    model = pack(files, stats=None, scale=None, fill=None, preprocess=files / "steps.yaml")
    assert shadowserve.load(model).transform(row).tolist() == [[0.5, 1, 3]]


def test_a_field_without_statistics_is_named(files):
    (files / "stats.csv").write_text(STATISTICS.replace("dti", "dti_ratio"))
    with pytest.raises(shadowserve.DataError, match=r'no row for "dti".*dti_ratio'):
        pack(files)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"positive": 1}, "other class"),
        ({"fill": "median"}, "only rows with missing values"),
        ({"scale": "standard"}, "another --scale"),
        ({"stats": None, "scale": None, "fill": None}, "normalized inputs"),
        ({"golden": "rounded.csv"}, "rounded"),
    ],
)
def test_a_golden_mismatch_shows_rows_and_the_likely_cause_and_packs_nothing(files, options, cause):
    with pytest.raises(shadowserve.BundleError, match=rf"(?s)row \d+: expected .* income=.*Likely cause: .*{cause}"):
        pack(files, **options | {"golden": files / options.get("golden", "golden.csv")})
    assert not (files / "models").exists()


def test_a_bundle_keeps_few_rows_only_their_inputs_and_no_pickle(files):
    model = pack(files, golden=files / "golden.csv", sample=files / "golden.csv")
    assert (model.manifest.golden.checked, model.manifest.golden.kept) == (500, 200)
    assert sorted(path.name for path in model.path.iterdir()) == [
        "golden.json",
        "model.pmml",
        "model.yaml",
        "reference.json",
    ]
    assert all("north" not in path.read_text() for path in model.path.iterdir())
    assert pack(files, golden=files / "rounded.csv", tolerance=1e-4).name == "m:2"


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("model.pmml", '"3"', '"4"', "changed after it was packed"),
        ("model.yaml", "200000.0", "200001.0", "changed after it was packed"),
        ("model.yaml", "positive: '0'", "positive: '1'", "changed after it was packed"),
        ("model.yaml", "format: 1", "format: 2", "Upgrade"),
        ("model.yaml", "tolerance: 1.0e-06", "tolerance: 0.0", "golden rows of m:1 differ"),
        ("golden.json", "0.", "0.1", "golden rows of m:1 were changed"),
    ],
)
def test_every_load_checks_the_bundle(files, name, old, new, message):
    path = pack(files, golden=files / "golden.csv").path / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(shadowserve.BundleError, match=message):
        shadowserve.load(path.parent)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": None}, "--positive"),
        ({"positive": "bad"}, 'no class "bad"'),
        ({"optional": ["x"]}, "--optional names x"),
    ],
)
def test_mistaken_options_are_named(files, options, message):
    with pytest.raises(shadowserve.BundleError, match=message):
        pack(files, **options)


def test_every_kind_of_rows_gives_the_same_result(project):
    model, rows = shadowserve.load(project / "models/plain/1"), applicants(9000, seed=5)[0]
    rows.loc[[3, 5000], "age"] = np.nan
    expected = model.predict(as_requests(rows))
    assert [index for index, error in enumerate(expected.errors) if error] == [3, 5000]
    shuffled = rows[["dti", "region", "age", "income"]].rename(columns=str.upper)
    for given in (
        shuffled,
        shuffled.convert_dtypes(),
        pa.table(shuffled),
        rows[INPUTS].to_numpy(),
        rows[INPUTS].to_numpy().tolist(),
    ):
        result = model.predict(given)
        np.testing.assert_array_equal(result.probabilities, expected.probabilities)
        assert result.predictions.tolist() == expected.predictions.tolist()
    assert len(model.predict([])) == len(model.predict(rows[:0])) == 0
    with pytest.raises(shadowserve.DataError, match="age: absent; you sent agee"):
        model.predict(rows.rename(columns={"age": "agee"}))


def test_the_commands_pack_inspect_and_predict(files):
    packed = run(
        "pack",
        "model.pmml",
        "--name=m",
        "--positive=0",
        "--stats=stats.csv",
        "--scale=minmax",
        "--fill=mean",
        "--golden=golden.csv",
        cwd=files,
    )
    assert "keeps 200" in packed.stdout
    assert (
        run_json("inspect", "m:1", cwd=files).items() >= {"verified": True, "positive": "0", "task": "binary"}.items()
    )
    assert "unverified" in run("inspect", "model.pmml", cwd=files).stdout
    (files / "rows.csv").write_text("income,dti,version\n50000,0,3\nabc,0,3\n,,\n50000,NA,3\n")
    lines = list(csv.DictReader(io.StringIO(run("predict", "m:1", "rows.csv", cwd=files).stdout)))
    assert list(lines[0]) == ["prediction", "p:0", "p:1", "error"]
    assert [line["prediction"] for line in lines] == ["1", "", "1"]
    assert float(lines[0]["p:0"]) == pytest.approx(1 / (1 + np.exp(0.25)))
    assert lines[1]["error"] == 'income: expected a number, got "abc"'
    assert "overwrite" in run("predict", "m:1", "rows.csv", "--output=rows.csv", cwd=files, status=2).stderr
    assert "The models are: m:1" in run("inspect", "m:2", cwd=files, status=2).stderr


def test_what_predict_wrote_serves_as_golden_rows(project, tmp_path):
    rows = applicants(50)[0][INPUTS]
    results = shadowserve.load(project / "models/grades/1").predict(rows).to_arrow().to_pandas()
    pd.concat([rows, results], axis=1).to_csv(tmp_path / "golden.csv", index=False)
    options = {"name": "again", "golden": tmp_path / "golden.csv", "project": tmp_path}
    model = shadowserve.pack(project / "models/grades/1/model.json", classes=["a", "b", "c"], **options)
    assert model.predict(ROW).predictions[0] == "a"
    assert max(model.importance, key=model.importance.get) == "age"
    with pytest.raises(shadowserve.BundleError, match="differ"):
        shadowserve.pack(project / "models/grades/1/model.json", classes=["c", "b", "a"], **options)


def test_statistics_may_be_a_frames_description(tmp_path):
    rows = lending.applicants(200)[0]
    (tmp_path / "model.pmml").write_text(lending.LOGISTIC)
    recipes = []
    for table in (rows.describe(), rows.describe().T):
        table.to_csv(tmp_path / "stats.csv")
        options = {"stats": tmp_path / "stats.csv", "scale": "robust", "fill": "mean", "project": tmp_path}
        recipes.append(shadowserve.pack(tmp_path / "model.pmml", name="m", positive=0, **options).recipe)
    assert recipes[0] == recipes[1]
    assert rows["age"].median() in [step.value for step in recipes[0].preprocessing.steps]


def test_spaces_in_a_file_make_no_new_category_and_real_ones_are_reported(project):
    def predicted(text):
        (project / "rows.csv").write_text(text)
        return run("predict", "piped:1", "rows.csv", cwd=project)

    clean = predicted("income,age,dti,region\n50000,30,,south\n")
    assert predicted("income, age, dti, region\n50000, 30, , south\n").stdout == clean.stdout
    assert predicted("income,age,dti,region\n50000,30,, south \n").stdout == clean.stdout
    assert not clean.stderr
    assert "in 1 rows, 'region' has a category" in predicted("income,age,dti,region\n50000,30,,SOUTH\n").stderr
