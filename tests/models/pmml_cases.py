"""PMML features, each with results worked out from the specification. None is no result."""

import math

from .pmml_text import apply, compare, computing, document

CASES = {}
X, XY, TEXT = {"x": "double"}, {"x": "double", "z": "double"}, {"s": "string"}


def case(name, text, columns, *lines):
    """Each line has the inputs, and then the prediction or a dict of probabilities."""
    CASES[name] = (
        text,
        [dict(zip(columns.split(), line[:-1], strict=True)) for line in lines],
        [line[-1] for line in lines],
    )


def truth(expression):
    return apply("if", expression, 1, 0)


def leaf(score, predicate="<True/>", name="", counts=None, records=""):
    shares = "".join(
        f'<ScoreDistribution value="{key}" recordCount="{count}"/>' for key, count in (counts or {}).items()
    )
    return f'<Node score="{score}" {name and f"id={name!r}"} {records}>{predicate}{shares}</Node>'


def tree(nodes, settings="", function="regression", schema="{schema}", root='score="-1"'):
    return f'<TreeModel functionName="{function}" {settings}>{schema}<Node {root}><True/>{nodes}</Node></TreeModel>'


def ensemble(method, members, settings="", function="regression"):
    segments = "".join(f"<Segment {member}</Segment>" for member in members)
    return f'<MiningModel functionName="{function}">{{schema}}<Segmentation multipleModelMethod="{method}" {settings}>{segments}</Segmentation></MiningModel>'


def line(intercept, weight=0, field="x", extra="", schema="{inner}"):
    term = f'<NumericPredictor name="{field}" coefficient="{weight}"/>' if weight else ""
    return f'<RegressionModel functionName="regression">{schema}{extra}<RegressionTable intercept="{intercept}">{term}</RegressionTable></RegressionModel>'


# Built-in functions
for function, value, result in [
    ("abs", -2.5, 2.5), ("exp", 1, math.e), ("ln", math.e, 1), ("ln", -1, None), ("log10", 1000, 3), ("sqrt", 9, 3),
    ("sqrt", -9, None), ("floor", -1.5, -2), ("ceil", -1.5, -1), ("round", 2.5, 3), ("round", -2.5, -2), ("rint", 2.5, 2),
    ("rint", 3.5, 4), ("rint", -1.6, -2), ("ln1p", 1, math.log(2)), ("expm1", 1, math.e - 1), ("sin", 1, math.sin(1)),
    ("acos", 0.5, math.acos(0.5)), ("tanh", 1, math.tanh(1)), ("erf", 1, math.erf(1)), ("stdNormalCDF", 0, 0.5),
    ("stdNormalPDF", 0, 1 / math.sqrt(2 * math.pi)), ("stdNormalIDF", 0.975, 1.959963984540054),
]:  # fmt: skip
    case(f"{function}({value})", computing(X, apply(function, "$x")), "x", (value, result), (None, None))
for function, result in [
    ("+", 9),
    ("-", 5),
    ("*", 14),
    ("/", 3.5),
    ("pow", 49),
    ("modulo", 1),
    ("threshold", 1),
    ("hypot", 53**0.5),
]:
    case(function, computing(XY, apply(function, "$x", "$z")), "x z", (7, 2, result), (None, 2, None), (1, None, None))
for function, both, alone in [
    ("min", 2, 2),
    ("max", 9, 7),
    ("sum", 18, 9),
    ("avg", 6, 4.5),
    ("median", 7, 4.5),
    ("product", 126, 14),
]:
    case(
        f"{function} skips missing values",
        computing(XY, apply(function, "$x", "$z", 2.0)),
        "x z",
        (7, 9, both),
        (7, None, alone),
    )
case("modulo has the divisor's sign", computing(XY, apply("modulo", "$x", "$z")), "x z", (-11, 3, 1), (11, -3, -1))
case("whole numbers divide to one", computing({"n": "integer"}, apply("/", 7, "$n")), "n", (2, 3), (-2, -3), (0, None))
case("division by zero is infinite", computing(X, apply("min", apply("/", 1.0, "$x"), 5.0)), "x", (1, 1), (0, 5))
case("an infinite result is none", computing(X, apply("/", 1.0, "$x")), "x", (0, None))
case(
    "division by zero as missing",
    computing(X, apply("/", 1.0, "$x", invalidValueTreatment="asMissing", defaultValue=7)),
    "x",
    (0, 7),
)
case(
    "invalid as missing",
    computing(X, apply("ln", "$x", invalidValueTreatment="asMissing", defaultValue=7)),
    "x",
    (-1, 7),
    (1, 0),
)
case("mapMissingTo", computing(X, apply("+", "$x", 1, mapMissingTo=5)), "x", (None, 5), (1, 2))
case(
    "only the branch taken can fail",
    computing(X, apply("if", apply("greaterThan", "$x", 0), apply("sqrt", "$x"), -1.0)),
    "x",
    (4, 2),
    (-4, -1),
    (None, None),
)
case("if without else", computing(X, apply("if", apply("lessThan", "$x", 0), 1.0)), "x", (-1, 1), (1, None))
case(
    "and",
    computing(XY, truth(apply("and", apply("equal", "$x", 1), apply("equal", "$z", 1)))),
    "x z",
    (1, 1, 1),
    (0, None, 0),
    (1, None, None),
)
case(
    "or",
    computing(XY, truth(apply("or", apply("equal", "$x", 1), apply("equal", "$z", 1)))),
    "x z",
    (0, 0, 0),
    (1, None, 1),
    (0, None, None),
)
case("isIn", computing(TEXT, truth(apply("isIn", "$s", "a", "b c"))), "s", ("b c", 1), ("b", 0))
case("isMissing", computing(TEXT, truth(apply("not", apply("isMissing", "$s")))), "s", ("a", 1), (None, 0))
case(
    "two texts compare",
    computing({"s": "string", "t": "string"}, truth(apply("equal", "$s", "$t"))),
    "s t",
    ("p", "p", 1),
    ("p", "q", 0),
)
case("a float is rounded once", computing({"x": "float"}, apply("*", "$x", 1.0)), "x", (0.1, 0.10000000149011612))
case(
    "text functions",
    computing(
        TEXT,
        truth(
            apply(
                "equal",
                apply("concat", apply("uppercase", apply("substring", apply("trimBlanks", "$s"), 2, 2)), "-", 7),
                "BC-7",
            )
        ),
    ),
    "s",
    (" abcd ", 1),
    ("abd", 0),
    (None, None),
)
case(
    "patterns",
    computing(TEXT, apply("stringLength", apply("replace", "$s", "(b+)c", "$1$1".replace("$", "&#36;")))),
    "s",
    ("abbc", 5),
    ("a", 1),
)
case("matches", computing(TEXT, truth(apply("matches", "$s", r"\d{3}"))), "s", ("a123", 1), ("a12", 0))
case(
    "formatNumber",
    computing({"n": "integer"}, truth(apply("equal", apply("formatNumber", "$n", "%03d"), "007"))),
    "n",
    (7, 1),
    (70, 0),
)
case(
    "days", computing({"d": "date"}, apply("dateDaysSinceYear", "$d", 1960)), "d", ("2003-04-01", 15796), ("soon", None)
)
case(
    "seconds",
    computing({"d": "dateTime"}, apply("dateSecondsSinceYear", "$d", 1960)),
    "d",
    ("1960-01-03T03:30:03", 185403),
)
case(
    "midnight",
    computing({"d": "dateTime"}, apply("dateSecondsSinceMidnight", "$d")),
    "d",
    ("2020-05-05T05:23:30", 19410),
)
SQUARE = f'<DefineFunction name="square" optype="continuous" dataType="double"><ParameterField name="v"/>{apply("*", "$v", "$v")}</DefineFunction>'
case("a user's function", computing(X, apply("square", apply("square", "$x")), SQUARE), "x", (3, 81))
case(
    "TextIndex",
    computing(TEXT, '<TextIndex textField="s"><Constant>late fee</Constant></TextIndex>'),
    "s",
    ("A late fee, and a Late Fee.", 2),
    ("fee late", 0),
)

# Other expressions
POINTS = '<LinearNorm orig="0" norm="0"/><LinearNorm orig="10" norm="1"/><LinearNorm orig="20" norm="4"/>'
for outliers, low, high in [("asIs", -1, 7), ("asExtremeValues", 0, 4), ("asMissingValues", None, None)]:
    norm = f'<NormContinuous field="x" outliers="{outliers}" mapMissingTo="9">{POINTS}</NormContinuous>'
    case(f"NormContinuous {outliers}", computing(X, norm), "x", (5, 0.5), (15, 2.5), (-10, low), (30, high), (None, 9))
BINS = """<Discretize field="x" defaultValue="8" mapMissingTo="9" dataType="double">
<DiscretizeBin binValue="1"><Interval closure="openClosed" rightMargin="1"/></DiscretizeBin>
<DiscretizeBin binValue="2"><Interval closure="openOpen" leftMargin="1" rightMargin="2"/></DiscretizeBin></Discretize>"""
case("Discretize", computing(X, BINS), "x", (1, 1), (1.5, 2), (2, 8), (None, 9))
TABLE = """<MapValues outputColumn="out" defaultValue="8" mapMissingTo="9" dataType="double">
<FieldColumnPair field="s" column="a"/><FieldColumnPair field="n" column="b"/><InlineTable>
<row><a>p</a><b>1</b><out>1</out></row><row><a>q</a><b>2</b><out>2</out></row></InlineTable></MapValues>"""
case(
    "MapValues",
    computing({"s": "string", "n": "integer"}, TABLE),
    "s n",
    ("p", 1, 1),
    ("q", 2.0, 2),
    ("p", 2, 8),
    ("r", 1, 8),
    (None, 1, 9),
)

# Validity
RANGE = {
    "x": (
        "double",
        '<Interval closure="closedOpen" leftMargin="0" rightMargin="10"/><Value value="-999" property="missing"/>',
    )
}
for treatment, outside, absent in [
    ("", None, None),
    ('invalidValueTreatment="asIs"', 10, None),
    ('invalidValueTreatment="asMissing" missingValueReplacement="3"', 3, 3),
    ('invalidValueTreatment="asValue" invalidValueReplacement="4" missingValueReplacement="3"', 4, 3),
]:
    case(
        f"schema {treatment}",
        computing(RANGE, '<FieldRef field="x"/>', treatments={"x": treatment}),
        "x",
        (5, 5),
        (10, outside),
        (-999, absent),
    )
case(
    "outliers",
    computing(X, '<FieldRef field="x"/>', treatments={"x": 'outliers="asExtremeValues" lowValue="1" highValue="2"'}),
    "x",
    (0, 1),
    (3, 2),
)
case("a fraction is no integer", computing({"n": "integer"}, '<FieldRef field="n"/>'), "n", (3.0, 3), (3.5, None))
TARGET = '<Targets><Target field="y" min="-10" max="10.5" rescaleFactor="3.14" rescaleConstant="10" castInteger="round"/></Targets>'
case("Target", document(X, line(0, 1, extra=TARGET, schema="{schema}")), "x", (8, 35), (12.97, 43))

# Trees
SIDES = leaf(1, compare("x", "lessOrEqual", 5), "a") + leaf(2, compare("x", "greaterThan", 5), "b")
for settings, result in [
    ("", None),
    ('noTrueChildStrategy="returnLastPrediction"', -1),
    ('missingValueStrategy="lastPrediction"', -1),
    ('missingValueStrategy="nullPrediction" noTrueChildStrategy="returnLastPrediction"', None),
    ('missingValueStrategy="defaultChild"', 2),
]:
    case(
        f"tree {settings}",
        document(X, tree(SIDES, settings, root='score="-1" defaultChild="b"')),
        "x",
        (5, 1),
        (5.000001, 2),
        (None, result),
    )
MIXED = leaf(1, compare("x", "lessThan", 0), "a") + leaf(2, compare("z", "lessThan", 0), "b") + leaf(3, name="c")
case(
    "an earlier default child",
    document(XY, tree(MIXED, 'missingValueStrategy="defaultChild"', root='defaultChild="a"')),
    "x z",
    (1, None, 1),
    (1, -1, 2),
    (1, 1, 3),
    (None, -1, 1),
)
for operator, results in [("surrogate", (2, 1, 2)), ("xor", (1, 2, 2)), ("or", (1, 1, 2))]:
    both = f'<CompoundPredicate booleanOperator="{operator}">{compare("x", "equal", 1)}{compare("z", "equal", 1)}</CompoundPredicate>'
    case(
        operator,
        document(XY, tree(leaf(1, both) + leaf(2))),
        "x z",
        (0, 1, results[0]),
        (None, 1, results[1]),
        (None, None, results[2]),
    )
QUOTED = '<SimpleSetPredicate field="s" booleanOperator="isNotIn"><Array type="string">a "b c" "say \\"d\\""</Array></SimpleSetPredicate>'
case(
    "quoted items",
    document(TEXT, tree(leaf(1, QUOTED) + leaf(2))),
    "s",
    ("b c", 2),
    ('say "d"', 2),
    ("b", 1),
    (None, 2),
)
SIZES = {"s": ("ordinal", '<Value value="small"/><Value value="medium"/><Value value="large"/>')}
case(
    "ordinal texts",
    document(SIZES, tree(leaf(1, compare("s", "lessThan", "large")) + leaf(2))),
    "s",
    ("small", 1),
    ("large", 2),
)
case(
    "infinite thresholds",
    document(X, tree(leaf(1, compare("x", "lessOrEqual", "INF")) + leaf(2))),
    "x",
    (1e308, 1),
    (None, 2),
)
COUNTED = leaf("a", compare("x", "lessThan", 0), counts={"a": 9, "b": 1}, records='recordCount="10"') + leaf(
    "b", compare("x", "greaterOrEqual", 0), counts={"a": 6, "b": 24}, records='recordCount="30"'
)
for strategy in ("aggregateNodes", "weightedConfidence"):
    blended = tree(COUNTED, f'missingValueStrategy="{strategy}"', "classification", root='recordCount="40"')
    case(strategy, document(X, blended, ["a", "b"]), "x", (-1, {"a": 0.9, "b": 0.1}), (None, {"a": 0.375, "b": 0.625}))

# Ensembles: the third member has no result without x.
for kind, members in {
    "lines": [line(1), line(4), line(10, 1e-300)],
    "trees": [
        tree(leaf(score, predicate), schema="{inner}")
        for score, predicate in [(1, "<True/>"), (4, "<True/>"), (10, compare("x", "lessThan", 9))]
    ],
}.items():
    weighted = [f'weight="{weight}"><True/>{member}' for weight, member in zip((4, 1, 2), members, strict=True)]
    for method, whole, skipped in [
        ("sum", 15, 5),
        ("weightedSum", 28, 8),
        ("average", 5, 2.5),
        ("weightedAverage", 4, 1.6),
        ("median", 4, 2.5),
        ("weightedMedian", 1, 1),
    ]:
        case(f"{method} of {kind}", document(X, ensemble(method, weighted)), "x", (0, whole), (None, None))
        case(
            f"{method} of {kind}, skipping",
            document(X, ensemble(method, weighted, 'missingPredictionTreatment="skipSegment"')),
            "x",
            (None, skipped),
        )
    case(
        f"too many {kind} skipped",
        document(X, ensemble("sum", weighted, 'missingPredictionTreatment="skipSegment" missingThreshold="0.3"')),
        "x",
        (None, None),
    )
VOTERS = [
    f'weight="{weight}"><True/>'
    + tree(leaf(max(counts, key=counts.get), counts=counts), function="classification", schema="{inner}", root="")
    for weight, counts in [(1, {"a": 6, "b": 4}), (1, {"a": 7, "b": 3}), (6, {"a": 1, "b": 9})]
]
for method, share in [
    ("majorityVote", 2 / 3),
    ("weightedMajorityVote", 0.25),
    ("average", 1.4 / 3),
    ("weightedAverage", 1.9 / 8),
    ("max", 0.1),
    ("median", 0.6),
]:
    case(
        f"{method} of classes",
        document(X, ensemble(method, VOTERS, function="classification"), ["a", "b"]),
        "x",
        (0, {"a": share, "b": 1 - share}),
    )
CHOICES = [f">{compare('x', 'lessThan', 0)}{line(1)}", f">{compare('x', 'lessThan', 5)}{line(2)}"]
case("selectFirst", document(X, ensemble("selectFirst", CHOICES)), "x", (-1, 1), (1, 2), (7, None))
case("segments that do not apply", document(X, ensemble("average", CHOICES)), "x", (-1, 1.5), (1, 2), (7, None))
PASSED = f'<Output><OutputField name="raw" feature="predictedValue" dataType="double"/><OutputField name="twice" feature="transformedValue" dataType="double">{apply("*", "$raw", 2)}</OutputField></Output>'
LAST = line(
    1,
    1,
    "twice",
    schema='<MiningSchema><MiningField name="y" usageType="target"/><MiningField name="twice"/></MiningSchema>',
)
case(
    "modelChain",
    document(X, ensemble("modelChain", [f"><True/>{line(0, 3, extra=PASSED)}", f"><True/>{LAST}"])),
    "x",
    (2, 13),
    (None, None),
)

# Regressions
for method, share in [
    ("logit", 1 / (1 + math.exp(-0.3))),
    ("probit", 0.6179114221889526),
    ("cloglog", 1 - math.exp(-math.exp(0.3))),
    ("loglog", math.exp(-math.exp(-0.3))),
    ("cauchit", 0.5 + math.atan(0.3) / math.pi),
    ("none", 0.3),
]:
    tables = '<RegressionTable targetCategory="b" intercept="0"><NumericPredictor name="x" coefficient="1"/></RegressionTable><RegressionTable targetCategory="a" intercept="0"/>'
    model = f'<RegressionModel functionName="classification" normalizationMethod="{method}">{{schema}}{tables}</RegressionModel>'
    case(
        f"two classes, {method}", document(X, model, ["a", "b"]), "x", (0.3, {"a": 1 - share, "b": share}), (None, None)
    )
TERMS = """<RegressionModel functionName="regression">{schema}<RegressionTable intercept="1"><NumericPredictor name="x" exponent="2" coefficient="2"/>
<CategoricalPredictor name="s" value="a" coefficient="100"/><PredictorTerm coefficient="10"><FieldRef field="x"/><FieldRef field="x"/></PredictorTerm></RegressionTable></RegressionModel>"""
case("terms", document(X | TEXT, TERMS), "x s", (2, "a", 149), (2, None, 49))
DESIGN = """{schema}<ParameterList><Parameter name="p0"/><Parameter name="p1" referencePoint="1"/></ParameterList><CovariateList><Predictor name="x"/></CovariateList>
<PPMatrix><PPCell value="1" predictorName="x" parameterName="p1"/></PPMatrix><ParamMatrix><PCell parameterName="p1" beta="0.5"/></ParamMatrix>"""
for settings, result in [
    ('linkFunction="log" offsetValue="1"', math.exp(2)),
    ('linkFunction="power" linkParameter="0.5" offsetValue="2"', 9),
    ('linkFunction="logit" trialsValue="10"', 10 / (1 + math.exp(-1))),
]:
    model = f'<GeneralRegressionModel functionName="regression" modelType="generalizedLinear" {settings}>{DESIGN}</GeneralRegressionModel>'
    case(f"general {settings}", document(X, model), "x", (2, result))
HAZARDS = '<BaseCumHazardTables maxTime="9"><BaselineCell time="2" cumHazard="0.1"/><BaselineCell time="5" cumHazard="0.4"/></BaseCumHazardTables>'
COX = f'<GeneralRegressionModel functionName="regression" modelType="CoxRegression" endTimeVariable="z">{DESIGN}{HAZARDS}</GeneralRegressionModel>'
case("Cox", document(XY, COX), "x z", (3, 6, 0.4 * math.e), (3, 1, 0), (3, 10, None))

# Other kinds of model
RULES = "".join(
    f'<SimpleRule score="{name}" weight="{weight}" confidence="1">{compare("x", "greaterThan", edge)}</SimpleRule>'
    for name, weight, edge in [("a", 0.4, 0), ("b", 0.6, 1), ("a", 0.3, 2)]
)
for criterion, results in [("firstHit", "aaa"), ("weightedMax", "abb"), ("weightedSum", "aba")]:
    model = f'<RuleSetModel functionName="classification">{{schema}}<RuleSet defaultScore="c" defaultConfidence="0"><RuleSelectionMethod criterion="{criterion}"/>{RULES}</RuleSet></RuleSetModel>'
    case(
        criterion,
        document(X, model, ["a", "b", "c"]),
        "x",
        (0, "c"),
        *((edge + 0.5, result) for edge, result in enumerate(results)),
    )
for activation, value in [
    ("logistic", 1 / (1 + math.exp(-2))),
    ("rectifier", 2),
    ("Gauss", math.exp(-4)),
    ("Elliott", 2 / 3),
    ("arctan", 2 * math.atan(2) / math.pi),
    ("threshold", 1),
    ("radialBasis", math.exp(-0.25 / 8)),
]:
    model = f"""<NeuralNetwork functionName="regression" activationFunction="{activation}" width="2">{{schema}}<NeuralInputs><NeuralInput id="i">
    <DerivedField optype="continuous" dataType="double"><FieldRef field="x"/></DerivedField></NeuralInput></NeuralInputs>
    <NeuralLayer><Neuron id="n" bias="0.5"><Con from="i" weight="1"/></Neuron></NeuralLayer><NeuralOutputs><NeuralOutput outputNeuron="n">
    <DerivedField optype="continuous" dataType="double"><NormContinuous field="y"><LinearNorm orig="10" norm="0"/><LinearNorm orig="30" norm="1"/>
    </NormContinuous></DerivedField></NeuralOutput></NeuralOutputs></NeuralNetwork>"""
    case(f"network {activation}", document(X, model), "x", (1.5, 10 + 20 * value), (None, None))
for kernel, value in [
    ("<LinearKernelType/>", 6),
    ('<PolynomialKernelType gamma="0.5" coef0="1" degree="2"/>', 16),
    ('<RadialBasisKernelType gamma="0.5"/>', math.exp(-1)),
    ('<SigmoidKernelType gamma="0.1" coef0="0"/>', math.tanh(0.6)),
]:
    model = f"""<SupportVectorMachineModel functionName="regression">{{schema}}{kernel}<VectorDictionary><VectorFields><FieldRef field="x"/><FieldRef field="z"/></VectorFields>
    <VectorInstance id="1"><REAL-SparseArray n="2"><Indices>2</Indices><REAL-Entries>2</REAL-Entries></REAL-SparseArray></VectorInstance></VectorDictionary>
    <SupportVectorMachine><SupportVectors><SupportVector vectorId="1"/></SupportVectors><Coefficients absoluteValue="1"><Coefficient value="2"/></Coefficients>
    </SupportVectorMachine></SupportVectorMachineModel>"""
    case(kernel.split()[0].strip("</>"), document(XY, model), "x z", (1, 3, 1 + 2 * value))


def counts(first, second):
    return f'<TargetValueCounts><TargetValueCount value="a" count="{first}"/><TargetValueCount value="b" count="{second}"/></TargetValueCounts>'


BAYES = f"""<NaiveBayesModel functionName="classification" threshold="0.01">{{schema}}<BayesInputs><BayesInput fieldName="s">
<PairCounts value="p">{counts(10, 15)}</PairCounts><PairCounts value="q">{counts(0, 15)}</PairCounts></BayesInput></BayesInputs>
<BayesOutput fieldName="y">{counts(10, 30)}</BayesOutput></NaiveBayesModel>"""
case(
    "naive Bayes",
    document(TEXT, BAYES, ["a", "b"]),
    "s",
    ("p", {"a": 0.4, "b": 0.6}),
    ("q", {"a": 0.1 / 15.1, "b": 15 / 15.1}),
    (None, {"a": 0.25, "b": 0.75}),
)
for metric, nearest in [
    ("<euclidean/>", "2"),
    ("<cityBlock/>", "1"),
    ("<chebychev/>", "2"),
    ('<minkowski p-parameter="1.1"/>', "1"),
]:
    model = f"""<ClusteringModel functionName="clustering" modelClass="centerBased" numberOfClusters="2">{{inner}}<ComparisonMeasure kind="distance">{metric}</ComparisonMeasure>
    <ClusteringField field="x"/><ClusteringField field="z"/><Cluster><Array type="real">3 0</Array></Cluster><Cluster><Array type="real">2 2</Array></Cluster></ClusteringModel>"""
    case(f"clusters {metric}", document(XY, model), "x z", (0, 0, nearest), (None, 1.5, "2"))
for method, result in [("average", 15), ("weightedAverage", 12.5), ("median", 15)]:
    model = f"""<NearestNeighborModel functionName="regression" numberOfNeighbors="2" continuousScoringMethod="{method}" threshold="0">{{schema}}
    <LocalTransformations><DerivedField name="far" optype="continuous" dataType="double">{apply("*", "$x", 10)}</DerivedField></LocalTransformations>
    <TrainingInstances><InstanceFields><InstanceField field="x" column="x"/><InstanceField field="y" column="y"/></InstanceFields><InlineTable>
    <row><x>0</x><y>10</y></row><row><x>4</x><y>20</y></row><row><x>9</x><y>90</y></row></InlineTable></TrainingInstances>
    <ComparisonMeasure kind="distance"><euclidean/></ComparisonMeasure><KNNInputs><KNNInput field="far"/></KNNInputs></NearestNeighborModel>"""
    case(f"neighbours {method}", document(X, model), "x", (1, result))


def characteristic(field, code, baseline):
    attributes = f'<Attribute partialScore="5">{compare(field, "lessThan", 0)}</Attribute><Attribute partialScore="40">{compare(field, "lessThan", 9)}</Attribute>'
    return (
        f'<Characteristic name="{field}" reasonCode="{code}" baselineScore="{baseline}">{attributes}</Characteristic>'
    )


SCORECARD = f'<Scorecard functionName="regression" initialScore="100">{{schema}}<Characteristics>{characteristic("x", "RX", 10)}{characteristic("z", "RZ", 30)}</Characteristics></Scorecard>'
case("scorecard", document(XY, SCORECARD), "x z", (-1, -1, 110), (-1, 1, 145), (1, 1, 180), (1, 10, None))
