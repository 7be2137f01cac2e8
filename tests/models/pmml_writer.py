"""Writes fitted forests as PMML, in the forms that exporters use."""

import json
import math

import numpy as np

from .pmml_text import document


def _ensemble(function, method, trees, settings="", schema="{schema}", output=""):
    segments = "\n".join(
        f'<Segment><True/><TreeModel functionName="{function}" missingValueStrategy="defaultChild" {settings}>'
        f"{{inner}}{nodes}</TreeModel></Segment>"
        for nodes in trees
    )
    return f"""<MiningModel functionName="{function}" {settings}>{schema}{output}
    <Segmentation multipleModelMethod="{method}">{segments}</Segmentation></MiningModel>"""


def _nodes(at, predicate, describe, operators):
    """`describe` gives a leaf's attributes and content, or a split's feature, threshold, children and default."""
    found = describe(at)
    if len(found) == 2:
        return f'<Node id="{at}" {found[0]}>{predicate}{found[1]}</Node>\n'
    feature, threshold, left, right, default = found
    tests = [
        f'<SimplePredicate field="f{feature}" operator="{operator}" value="{threshold!r}"/>'.replace("inf", "INF")
        for operator in operators
    ]
    children = _nodes(left, tests[0], describe, operators) + _nodes(right, tests[1], describe, operators)
    return f'<Node id="{at}" defaultChild="{default}">{predicate}\n{children}</Node>\n'


def forest_document(forest):
    """A scikit-learn random forest. Its trees compare a float32 value with a float64 threshold."""

    def write(tree):
        def describe(at):
            left, right = tree.children_left[at], tree.children_right[at]
            if left < 0:
                shares = (
                    f'<ScoreDistribution value="{name}" recordCount="{share}"/>'
                    for name, share in enumerate(tree.value[at, 0])
                )
                return f'score="{tree.value[at, 0].argmax()}"', "".join(shares)
            below = np.float32(tree.threshold[at])
            below = np.nextafter(below, np.float32(-np.inf)) if float(below) > tree.threshold[at] else below
            return tree.feature[at], float(below), left, right, left if tree.missing_go_to_left[at] else right

        return _nodes(0, "<True/>", describe, ("lessOrEqual", "greaterThan"))

    model = _ensemble("classification", "average", [write(one.tree_) for one in forest.estimators_])
    return document(
        {f"f{index}": "float" for index in range(forest.n_features_in_)}, model, list(map(str, forest.classes_))
    )


def booster_document(booster):
    """A binary XGBoost model: a sum of trees, and then a logistic regression on that sum."""
    learner = json.loads(booster.save_raw("json"))["learner"]

    def write(tree):
        def describe(at):
            left, right, number = tree["left_children"][at], tree["right_children"][at], tree["split_conditions"][at]
            return (
                (f'score="{number}"', "")
                if left < 0
                else (tree["split_indices"][at], number, left, right, left if tree["default_left"][at] else right)
            )

        return _nodes(0, "<True/>", describe, ("lessThan", "greaterOrEqual"))

    base = float(learner["learner_model_param"]["base_score"].strip("[]"))
    trees = [write(tree) for tree in learner["gradient_booster"]["model"]["trees"]]
    return _boosted(trees, math.log(base / (1 - base)), booster.num_features(), "float")


def lightgbm_document(booster):
    """A binary LightGBM model, which compares and adds in float64."""

    def write(root):
        nodes = [root]

        def describe(at):
            node = nodes[at]
            if "leaf_value" in node:
                return f'score="{node["leaf_value"]}"', ""
            nodes.extend((node["left_child"], node["right_child"]))
            left, right = len(nodes) - 2, len(nodes) - 1
            return node["split_feature"], node["threshold"], left, right, left if node["default_left"] else right

        return _nodes(0, "<True/>", describe, ("lessOrEqual", "greaterThan"))

    trees = [write(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]
    return _boosted(trees, 0, booster.num_feature(), "double")


def _boosted(trees, intercept, features, kind):
    context = f'x-mathContext="{kind}"'
    output = (
        f'<Output><OutputField name="margin" dataType="{kind}" optype="continuous" isFinalResult="false"/></Output>'
    )
    total = _ensemble("regression", "sum", trees, context, "{inner}", output)
    logistic = f"""<RegressionModel functionName="classification" normalizationMethod="logit" {context}>
    <MiningSchema><MiningField name="y" usageType="target"/><MiningField name="margin"/></MiningSchema>
    <RegressionTable targetCategory="1" intercept="{intercept}"><NumericPredictor name="margin" coefficient="1"/>
    </RegressionTable><RegressionTable targetCategory="0" intercept="0"/></RegressionModel>"""
    chain = f"""<MiningModel functionName="classification" {context}>{{schema}}
    <Segmentation multipleModelMethod="modelChain">
    <Segment><True/>{total}</Segment><Segment><True/>{logistic}</Segment></Segmentation></MiningModel>"""
    return document({f"f{index}": kind for index in range(features)}, chain, ["0", "1"])
