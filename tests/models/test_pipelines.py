"""Generated scikit-learn pipelines: the same preprocessed values to the bit, and the same scores."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, make_pipeline
from xgboost import XGBClassifier

import shadowserve


def table(random, count, kind):
    rows = pd.DataFrame(
        {
            name: (random.gamma(2, scale, count).round(2)).astype(kind)
            for name, scale in zip("abc", (1, 90, 4e4), strict=True)
        }
    )
    rows.loc[random.random(count) < 0.2, "b"] = np.nan
    rows["whole"], rows["constant"] = random.integers(0, 9, count), np.full(count, 3.0, kind)
    rows["flag"] = random.random(count) < 0.5
    rows["city"] = random.choice(["Oslo", "Köln", "NA", "東京", "rare"], count, p=[0.4, 0.3, 0.15, 0.13, 0.02]).astype(
        object
    )
    rows.loc[random.random(count) < 0.1, "city"] = np.nan
    rows["code"], rows["ignored"] = random.choice([3, 10, 700], count), "x"
    return rows


SCALERS = st.one_of(
    st.builds(pre.StandardScaler, with_mean=st.booleans(), with_std=st.booleans()),
    st.builds(pre.MinMaxScaler, st.sampled_from([(0, 1), (-0.3, 7.1)]), clip=st.booleans()),
    st.builds(pre.RobustScaler, with_centering=st.booleans(), with_scaling=st.booleans(), unit_variance=st.booleans()),
    st.builds(pre.MaxAbsScaler, clip=st.booleans()),
    st.builds(pre.FunctionTransformer, st.just(np.clip), kw_args=st.just({"a_min": 0.1, "a_max": 77.7})),
)
IMPUTERS = st.builds(
    SimpleImputer,
    strategy=st.sampled_from(["mean", "median", "most_frequent", "constant"]),
    add_indicator=st.booleans(),
)
BINS = st.builds(
    pre.KBinsDiscretizer,
    n_bins=st.integers(2, 6),
    encode=st.sampled_from(["ordinal", "onehot", "onehot-dense"]),
    strategy=st.sampled_from(["uniform", "quantile"]),
)
ENCODERS = st.one_of(
    st.builds(
        pre.OneHotEncoder,
        handle_unknown=st.sampled_from(["ignore", "infrequent_if_exist"]),
        drop=st.sampled_from([None, "first", "if_binary"]),
        min_frequency=st.sampled_from([None, 40]),
        sparse_output=st.booleans(),
    ),
    st.builds(
        pre.OrdinalEncoder,
        handle_unknown=st.just("use_encoded_value"),
        unknown_value=st.sampled_from([-1, np.nan]),
        encoded_missing_value=st.sampled_from([-2, np.nan]),
        max_categories=st.sampled_from([None, 3]),
    ),
    st.builds(pre.TargetEncoder),
)


@st.composite
def transformers(draw):
    logarithm = [pre.FunctionTransformer(np.log1p)] * draw(st.booleans())
    tail = draw(
        st.one_of(
            st.tuples(IMPUTERS, SCALERS), st.tuples(IMPUTERS, BINS), st.tuples(SCALERS), st.tuples(SCALERS, IMPUTERS)
        )
    )
    numbers = make_pipeline(*logarithm, *tail)
    if draw(st.booleans()):
        numbers = ColumnTransformer([("inner", numbers, slice(0, 2))], remainder=draw(SCALERS))
    fill = [SimpleImputer(strategy=draw(st.sampled_from(["most_frequent", "constant"])))] * draw(st.booleans())
    parts = [
        ("numbers", numbers, ["a", "b", "constant"]),
        ("text", make_pipeline(*fill, draw(ENCODERS)), ["city"]),
        ("codes", draw(ENCODERS), ["code", "flag"]),
        (
            "again",
            FeatureUnion([("gaps", MissingIndicator(features="all")), ("scaled", draw(SCALERS))]),
            ["b", "whole"],
        ),
        ("gone", "drop", ["ignored"]),
    ]
    weights = draw(st.sampled_from([None, {"numbers": 0.3}]))
    outer = ColumnTransformer(
        parts, remainder="passthrough", sparse_threshold=draw(st.sampled_from([0, 1])), transformer_weights=weights
    )
    return [
        outer,
        *[draw(st.sampled_from([pre.MaxAbsScaler, lambda: pre.StandardScaler(with_mean=False)]))()]
        * draw(st.booleans()),
    ]


@settings(max_examples=60)
@given(transformers(), st.sampled_from([np.float64, np.float32]), st.integers(0, 1000))
def test_values_and_scores_are_those_of_training(tmp_path_factory, steps, kind, seed):
    random = np.random.default_rng(seed)
    training, fresh = table(random, 400, kind), table(random, 150, kind)
    labels = (
        training["a"] + training["b"].fillna(0) / 90 + (training["city"] == "Oslo") + random.normal(size=400) > 4
    ).astype(int)
    fresh.loc[:9, "city"], fresh.loc[5:14, "code"], fresh.loc[20:29, "c"] = "never seen", 4, kind(9e6)
    # XGBoost's splits lie on training values, so training rows sit exactly on them.
    rows = pd.concat([training, fresh], ignore_index=True)
    with warnings.catch_warnings(action="ignore"):
        pipeline = make_pipeline(*steps, XGBClassifier(n_estimators=8, max_depth=4, n_jobs=1)).fit(training, labels)
        features, scores = pipeline[:-1].transform(rows), pipeline.predict_proba(rows)
    packed = shadowserve.pack(
        pipeline,
        name="m",
        sample=training[:80],
        optional=["b", "city"],
        positive=1,
        project=tmp_path_factory.mktemp("p"),
    )
    model = shadowserve.load(packed.path)

    expected = np.where(features.toarray() == 0, np.nan, features.toarray()) if sparse.issparse(features) else features
    np.testing.assert_array_equal(model.transform(rows), np.asarray(expected, np.float64))
    np.testing.assert_allclose(model.predict(rows).probabilities, scores, rtol=0, atol=1e-6)
    alone = [model.predict(row).probabilities[0] for row in rows.iloc[::25].to_dict("records")]
    np.testing.assert_array_equal(alone, model.predict(rows).probabilities[::25])
    assert "ignored" not in [spec.name for spec in model.inputs]


def fit(*steps, columns=("a", "c"), **options):
    rows = table(np.random.default_rng(0), 300, np.float64)
    return make_pipeline(*steps, XGBClassifier(n_estimators=5, **options)).fit(
        rows[list(columns)], rows["a"] > 2
    ), rows[list(columns)]


@pytest.mark.parametrize(
    ("step", "name"),
    [(PCA(), "PCA"), (KNNImputer(), "KNNImputer"), (pre.FunctionTransformer(np.sqrt), r"FunctionTransformer\(sqrt\)")],
)
def test_an_unsupported_step_is_refused_by_name(tmp_path, step, name):
    pipeline, rows = fit(
        ColumnTransformer([("deep", make_pipeline(pre.StandardScaler(with_mean=False), step), ["a", "c"])])
    )
    with pytest.raises(shadowserve.ModelError, match=name):
        shadowserve.pack(pipeline, name="m", sample=rows, positive=1, project=tmp_path)
    assert not (tmp_path / "models").exists()


def test_an_estimator_other_than_xgboost_is_refused_by_name(tmp_path):
    with pytest.raises(shadowserve.ModelError, match="LogisticRegression"):
        shadowserve.pack(LogisticRegression().fit([[0], [1]], [0, 1]), name="m", sample=[[0]], project=tmp_path)


def test_an_encoder_that_refused_unseen_categories_still_does(tmp_path):
    pipeline, rows = fit(pre.OneHotEncoder(), columns=["code"])
    result = shadowserve.pack(pipeline, name="m", sample=rows, positive=1, project=tmp_path).predict(
        [{"code": 3}, {"code": 4}]
    )
    assert result.errors == [None, "code: a category that was not seen in training"]


def test_pandas_output_selectors_and_marked_missing_values_carry_over(tmp_path):
    steps = ColumnTransformer(
        [("n", SimpleImputer(missing_values=0), make_column_selector("whole"))], remainder="passthrough"
    )
    pipeline, rows = fit(steps.set_output(transform="pandas"), columns=["a", "whole", "code"], missing=700)
    model = shadowserve.pack(pipeline, name="m", sample=rows, positive="yes", project=tmp_path)
    assert model.classes == ("no", "yes")
    np.testing.assert_allclose(model.predict(rows).probabilities, pipeline.predict_proba(rows), atol=1e-6)


def test_an_array_keeps_its_dropped_columns(tmp_path):
    array = np.random.default_rng(0).normal(size=(200, 4))
    pipeline = make_pipeline(
        ColumnTransformer([("n", pre.StandardScaler(), [3, 1])]), XGBClassifier(n_estimators=3)
    ).fit(array, array[:, 3] > 0)
    model = shadowserve.pack(
        pipeline, name="m", sample=array, inputs=["p", "q", "r", "s"], positive=1, project=tmp_path
    )
    assert [spec.name for spec in model.inputs] == ["q", "s"]
    np.testing.assert_allclose(model.predict(array).probabilities, pipeline.predict_proba(array), atol=1e-6)


@pytest.mark.parametrize("names", [["Oslo", "Bern", "Rome"], ["Köln", "東京", "é"]])
def test_native_categories_are_bound_by_their_names(tmp_path, names):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"city": pd.Categorical(random.choice(names, 300)), "x": random.normal(size=300)})
    fitted = XGBClassifier(n_estimators=4, enable_categorical=True).fit(
        rows, (rows["city"] == names[1]) ^ (rows["x"] > 1)
    )
    model = shadowserve.pack(fitted, name="m", sample=rows, positive=1, project=tmp_path)
    np.testing.assert_allclose(
        model.predict(rows.to_dict("records")).probabilities, fitted.predict_proba(rows), atol=1e-6
    )
    assert "not seen" in model.predict({"city": "Lima", "x": 0}).errors[0]
