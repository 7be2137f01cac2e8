import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

import shadowserve

from ..support import need_program, run, run_json
from .pmml_cases import CASES, SIDES, X, line, tree
from .pmml_text import apply, computing, document, load_text, predictions
from .pmml_writer import forest_document


@pytest.mark.parametrize("name", CASES)
def test_a_feature_gives_what_the_specification_says(name, tmp_path):
    text, rows, expected = CASES[name]
    model = load_text(tmp_path, text)
    result = model.predict(rows)
    for index, (got, wanted) in enumerate(zip(predictions(model, rows), expected, strict=True)):
        if isinstance(wanted, dict):
            assert dict(zip(result.classes, result.probabilities[index], strict=True)) == pytest.approx(
                wanted, abs=1e-12
            )
            assert got == max(wanted, key=wanted.get)
        else:
            assert got == pytest.approx(wanted, abs=1e-12), rows[index]
        assert (result.errors[index] is None) == (wanted is not None)
    np.testing.assert_array_equal(model.predict(rows * 300).lines, np.tile(result.lines, (300, 1)))


def test_reason_codes_are_ranked_by_the_points_missed(tmp_path):
    text, rows, _ = CASES["scorecard"]
    assert load_text(tmp_path, text).predict(rows).reasons == [["RZ", "RX"], ["RX"], [], []]


@settings(max_examples=8)
@given(st.sampled_from([3, 7, 25]), st.integers(2, 4), st.integers(0, 99))
def test_a_forest_scores_as_scikit_learn_does_on_and_beside_its_splits(tmp_path_factory, depth, classes, seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(1500, 5)).astype(np.float32)
    labels = (np.digitize(rows[:, 0] + rows[:, 1] * rows[:, 2], [-1, 0, 1]) + (random.random(1500) < 0.2)) % classes
    rows[random.random(rows.shape) < 0.05] = np.nan
    forest = RandomForestClassifier(6, max_depth=depth, random_state=seed).fit(rows, labels)
    splits = np.concatenate([one.tree_.threshold for one in forest.estimators_])
    probes = random.choice(splits[np.isfinite(splits)], (300, 5)).astype(np.float32)
    rows = np.vstack([rows, probes, np.nextafter(probes, np.float32(9)), np.nextafter(probes, np.float32(-9))])
    model = load_text(tmp_path_factory.mktemp("m"), forest_document(forest))
    np.testing.assert_allclose(model.predict(rows).probabilities, forest.predict_proba(rows), atol=1e-12)
    np.testing.assert_array_equal(model.predict(rows[:3]).lines, model.predict(rows).lines[:3])


PLAIN = document(X, tree(SIDES))
LOOP = f'<DerivedField name="a" dataType="double">{apply("+", "$result", 1)}</DerivedField>'
DOUBLING = "".join(
    f'<DefineFunction name="f{level}"><ParameterField name="v"/>'
    f"{apply(f'f{level + 1}', apply(f'f{level + 1}', '$v')) if level < 40 else apply('abs', '$v')}</DefineFunction>"
    for level in range(41)
)
REFUSED = {
    "cut short": PLAIN[:-40],
    'entity "secret"': PLAIN.replace("<PMML", '<!DOCTYPE p [<!ENTITY secret SYSTEM "file:///no/such/file">]><PMML'),
    'entity "a"': PLAIN.replace("<PMML", '<!DOCTYPE p [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><PMML'),
    'entity "other.dtd"': PLAIN.replace("<PMML", '<!DOCTYPE p SYSTEM "other.dtd"><PMML'),
    "circle: result -> a -> result": computing(X, '<FieldRef field="a"/>', LOOP),
    "circle: f -> f": computing(
        X, apply("f", "$x"), f'<DefineFunction name="f"><ParameterField name="v"/>{apply("f", "$v")}</DefineFunction>'
    ),
    "expand to more than": computing(X, apply("f0", "$x"), DOUBLING),
    "nested more than 10,000": document(X, tree("<Node><True/>" * 20_000 + "</Node>" * 20_000)),
    "nested too deeply": computing(X, '<Apply function="abs">' * 3000 + '<FieldRef field="x"/>' + "</Apply>" * 3000),
    "element TimeSeriesModel": PLAIN.replace("TreeModel", "TimeSeriesModel"),
    "element Lag": computing(X, '<Lag field="x"/>'),
    "element Regression ": PLAIN.replace("<True/>", "<True/><Regression/>"),
    "attribute x-boost": PLAIN.replace("<TreeModel", '<TreeModel x-boost="2"'),
    "attribute x-scale": PLAIN.replace('<Node score="1"', '<Node x-scale="2" score="1"'),
    'missingValueStrategy="guess"': PLAIN.replace("<TreeModel", '<TreeModel missingValueStrategy="guess"'),
    'function "cube"': computing(X, apply("cube", "$x")),
    'field "w"': PLAIN.replace('field="x"', 'field="w"'),
    "isScorable": PLAIN.replace("<TreeModel", '<TreeModel isScorable="false"'),
    'defaultChild "zz"': document(X, tree(SIDES, 'missingValueStrategy="defaultChild"', root='defaultChild="zz"')),
    "PMML 5.0": PLAIN.replace('version="4.4"', 'version="5.0"'),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_scored_exactly_is_refused_by_name(cause, tmp_path):
    with pytest.raises(shadowserve.ModelError) as refusal:
        load_text(tmp_path, REFUSED[cause])
    assert cause in str(refusal.value)


def test_a_very_deep_tree_and_other_encodings_load(tmp_path):
    chain = '<Node score="1"><SimplePredicate field="x" operator="greaterThan" value="0"/>' * 3000 + "</Node>" * 3000
    (tmp_path / "deep.pmml").write_text(document(X, tree(chain)).replace("UTF-8", "UTF-16"), encoding="utf-16")
    assert predictions(shadowserve.load(tmp_path / "deep.pmml"), [{"x": 1}, {"x": 0}]) == [1, None]


def verified(result):
    fields = '<VerificationFields><VerificationField field="x"/><VerificationField field="y"/></VerificationFields>'
    rows = f"<InlineTable><row><x>2</x><y>{result}</y></row></InlineTable>"
    return document(X, line(1, 3, schema="{schema}", extra=f"<ModelVerification>{fields}{rows}</ModelVerification>"))


def test_a_files_own_rows_are_checked_and_count_only_without_added_preprocessing(tmp_path):
    with pytest.raises(shadowserve.BundleError, match=r"ModelVerification[^$]*expected 8.0, got 7.0"):
        load_text(tmp_path, verified(8))
    path = load_text(tmp_path, verified(7)).path
    assert shadowserve.pack(path, name="m", project=tmp_path).manifest.golden.checked == 1
    (tmp_path / "stats.csv").write_text("name,min,max\nx,0,10\n")
    assert (
        shadowserve.pack(path, name="m", stats=tmp_path / "stats.csv", scale="minmax", project=tmp_path).manifest.golden
        is None
    )


def test_pypmml_serves_what_the_core_refuses_only_if_golden_rows_prove_it(tmp_path):
    need_program("java")
    text, *_ = CASES["two classes, logit"]
    (tmp_path / "model.pmml").write_text(text.replace("<RegressionModel", '<RegressionModel x-vendor="1"'))
    (tmp_path / "right.csv").write_text("x,score\n0,0.5\n2,0.8807970779778823\n")
    (tmp_path / "wrong.csv").write_text("x,score\n0,0.5\n2,0.7\n")
    pack = ("pack", "model.pmml", "--name=m", "--positive=b")
    assert "x-vendor" in run(*pack, cwd=tmp_path, status=2).stderr
    assert "1 of 2 rows" in run(*pack, "--golden=wrong.csv", cwd=tmp_path, status=2).stderr
    run(*pack, "--golden=right.csv", cwd=tmp_path)
    assert "pypmml" in run_json("inspect", "m:1", cwd=tmp_path)["engine"]
