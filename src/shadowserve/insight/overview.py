"""All that a report shows of these."""

from contextlib import suppress

import msgspec

from shadowserve.config.evaluation import Evaluation
from shadowserve.errors import DataError
from shadowserve.eval.results import Report
from shadowserve.insight.advice import Advice, advise, live_error
from shadowserve.insight.cases import Logbook
from shadowserve.insight.checks import Outcome, run_checks
from shadowserve.insight.diversity import Diversity, diversity
from shadowserve.insight.estimates import Estimates, estimates
from shadowserve.insight.failures import Failures, failures


class Insights(msgspec.Struct, frozen=True):
    failures: Failures
    checks: list[Outcome]
    estimates: Estimates | None
    diversity: Diversity | None
    advice: list[Advice]


def advice(settings: Evaluation, report: Report) -> list[Advice]:
    """For the models whose training error the endpoint's file gives."""
    errors = settings.errors
    live = {model: live_error(report, model) for model in errors.training if model in report.overall.models}
    return [
        advise(errors.human, errors.training[model], one, model)
        for model, one in live.items()
        if errors.human and one.value is not None
    ]


def insights(book: Logbook, settings: Evaluation, report: Report, with_examples: bool) -> Insights:
    found, varied = failures(book), None
    checks = run_checks(book, settings.checks) if settings.checks else []
    if not with_examples:
        found = msgspec.structs.replace(
            found, clusters=[msgspec.structs.replace(one, examples=[]) for one in found.clusters]
        )
        checks = [msgspec.structs.replace(one, counterexamples=[]) for one in checks]
    has_others = report.rows.unlabelled + report.rows.immature > 0
    with suppress(DataError):
        varied = diversity(book) if has_others else None
    guessed = estimates(book, None, with_heavy=False) if has_others and report.classes else None
    return Insights(found, checks, guessed, varied, advice(settings, report))
