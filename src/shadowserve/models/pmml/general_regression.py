"""GeneralRegressionModel."""

import math
import operator
from functools import reduce

from shadowserve.errors import ModelError, UnsupportedError
from shadowserve.models.core import links
from shadowserve.models.core.graph import Operand, Value
from shadowserve.models.pmml.elements import Element, to_float
from shadowserve.models.pmml.matrices import read_matrix
from shadowserve.models.pmml.predicates import first_true
from shadowserve.models.pmml.prediction import Context, Prediction, from_probabilities
from shadowserve.models.pmml.regression import INVERSE_LINKS, from_cumulative
from shadowserve.models.pmml.schema import listed_values

_TYPES = (
    "regression",
    "generalLinear",
    "generalizedLinear",
    "multinomialLogistic",
    "ordinalMultinomial",
    "CoxRegression",
)
_LINKS = ("identity", "log", "logc", "negbin", "oddspower", "power", *INVERSE_LINKS)


class _Design:
    """The value that each parameter multiplies."""

    def __init__(self, context: Context) -> None:
        self._context, element = context, context.element
        self._factors = {one["name"]: one for one in element.all("FactorList", "Predictor")}
        self._covariates = {one["name"] for one in element.all("CovariateList", "Predictor")}
        self.parameters = {one["name"]: one for one in element.all("ParameterList", "Parameter")}
        self._cells: dict[str, list[Element]] = {}
        for cell in element.all("PPMatrix", "PPCell"):
            self._cells.setdefault(cell["parameterName"], []).append(cell)
        self._betas = element.all("ParamMatrix", "PCell")
        self.categories = list(
            dict.fromkeys(name for cell in self._betas if (name := self._category(cell)) is not None)
        )

    def _category(self, cell: Element) -> str | None:
        name = cell.get("targetCategory")
        return None if name is None else self._context.target.label(name)

    def _cell(self, cell: Element) -> Value:
        name = cell["predictorName"]
        field = self._context[name]
        if name not in self._factors:
            if name not in self._covariates:
                raise ModelError(f'the predictor "{name}" is neither a factor nor a covariate.')
            exponent = to_float(cell["value"], "A covariate's exponent")
            return field.number() if exponent == 1 else field.number() ** exponent
        factor, level = self._factors[name], field.literal(cell["value"])
        if (matrix := factor.find("Matrix")) is None:
            return field.value.equals(level)
        listed = [one["value"] for one in factor.all("Categories", "Category")]
        definition = self._context.scope.shared.dictionary.get(name)
        levels = [field.literal(text) for text in listed or (listed_values(definition) if definition else [])]
        contrasts = read_matrix(matrix)
        if level not in levels or len(contrasts) != len(levels) or levels.index(level) >= contrasts.shape[1]:
            raise ModelError(f'the contrast matrix of "{name}" does not fit its categories.')
        return field.value.look_up(dict(zip(levels, contrasts[:, levels.index(level)], strict=True)))

    def margin(self, category: str | None = None, centred: bool = False) -> Value:
        """The linear predictor for one class, from its own cells and those that all classes share."""
        graph, terms, betas = self._context.graph, [], []
        for beta in self._betas:
            name = beta["parameterName"]
            if name not in self.parameters:
                raise ModelError(f'a PCell names the parameter "{name}", which is not listed.')
            if self._category(beta) in (None, category):
                cells = [
                    self._cell(cell) for cell in self._cells.get(name, ()) if self._category(cell) in (None, category)
                ]
                term = reduce(operator.mul, cells) if cells else graph.constant(1)
                terms.append(term - self.parameters[name].number("referencePoint", 0) if centred else term)
                betas.append(beta.number("beta"))
        return graph.linear(terms, betas)


def _setting(context: Context, name: str, default: float) -> Operand:
    variable = context.element.get(f"{name}Variable")
    return context.element.number(f"{name}Value", default) if variable is None else context[variable].number()


def _inverse_link(context: Context, margin: Value) -> Value:
    element = context.element
    link = element.choice("linkFunction", _LINKS)
    margin = margin + _setting(context, "offset", 0)
    if link in ("power", "oddspower"):
        power = element.number("linkParameter")
        if link == "power":
            return margin ** (1 / power) if power else margin.exp()
        return 1.0 / ((margin * power + 1) ** (-1 / power) + 1) if power else links.logistic(margin)
    if link == "negbin":
        return 1.0 / (((-margin).exp() - 1) * element.number("distParameter"))
    if link in ("log", "logc"):
        return margin.exp() if link == "log" else 1.0 - margin.exp()
    return margin if link == "identity" else INVERSE_LINKS[link](margin)


def _hazard(context: Context, design: _Design) -> Value:
    """Cox regression's cumulative hazard at the row's end time."""
    element = context.element
    tables = element.child("BaseCumHazardTables")
    end = context[element["endTimeVariable"]].number()

    def baseline(table: Element) -> Value:
        cells = sorted((cell.number("time"), cell.number("cumHazard")) for cell in table.all("BaselineCell"))
        steps = end.rank([time for time, _ in cells]).pick([0.0, *(hazard for _, hazard in cells)])
        return steps.unless(end > table.number("maxTime", math.inf))

    if (name := element.get("baselineStrataVariable")) is None:
        base: Operand = baseline(tables)
    else:
        stratum, strata = context[name], tables.all("BaselineStratum")
        base = first_true(
            [stratum.value.equals(stratum.literal(one["value"])) for one in strata], [baseline(one) for one in strata]
        )
    return design.margin(centred=True).exp() * base


def general_regression(context: Context) -> Prediction:
    element, design = context.element, _Design(context)
    kind = element.choice("modelType", _TYPES)
    if not context.classifies:
        if kind in ("multinomialLogistic", "ordinalMultinomial") or len(design.categories) > 1:
            raise ModelError(f"a GeneralRegressionModel of the type {kind} cannot predict a number.")
        if kind == "CoxRegression":
            return Prediction(_hazard(context, design))
        margin = design.margin(next(iter(design.categories), None))
        if kind != "generalizedLinear":
            return Prediction(margin + _setting(context, "offset", 0))
        return Prediction(_inverse_link(context, margin) * _setting(context, "trials", 1))

    reference = element.get("targetReferenceCategory")
    references = [] if reference is None else [context.target.label(reference)]
    classes = list(dict.fromkeys([*context.target.classes, *design.categories, *references]))
    if len(classes) < 2:
        raise ModelError("a GeneralRegressionModel that classifies must name two or more classes.")
    if kind == "ordinalMultinomial":
        link = INVERSE_LINKS[element.choice("cumulativeLink", INVERSE_LINKS)]
        offset = _setting(context, "offset", 0)
        probabilities = from_cumulative([link(design.margin(name) + offset) for name in classes[:-1]])
        return from_probabilities(dict(zip(classes, probabilities, strict=True)))
    references = references or [name for name in classes if name not in design.categories]
    if kind == "multinomialLogistic":
        margins = [context.graph.constant(0) if name in references else design.margin(name) for name in classes]
        return from_probabilities(dict(zip(classes, links.softmax(margins), strict=True)))
    if kind != "generalizedLinear" or len(classes) != 2:
        raise UnsupportedError(
            f"a GeneralRegressionModel of the type {kind} with {len(classes)} classes is not supported."
        )
    modelled = [name for name in classes if name not in references]
    if len(modelled) != 1:
        raise ModelError("a GeneralRegressionModel does not say which of its two classes it models.")
    first = _inverse_link(context, design.margin(modelled[0])).maximum(0).minimum(1)
    return from_probabilities({name: first if name == modelled[0] else 1.0 - first for name in classes})
