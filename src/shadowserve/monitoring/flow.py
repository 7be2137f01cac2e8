"""Whether requests, shadow scores and labels keep coming."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import duckdb

from shadowserve.config.evaluation import Evaluation, Monitoring
from shadowserve.eval import intervals
from shadowserve.eval.rows import Judged
from shadowserve.monitoring.findings import CALM, LEVEL, Finding, chance_of_rise, state_of
from shadowserve.store.alerts import RowCounts
from shadowserve.store.replicas import ModelNotice
from shadowserve.store.sql import moment, quoted
from shadowserve.times import DAY, describe_age

_FEWEST_ROWS = 100
_PAST_DAYS = 14
_FALL, _SURGE = 0.5, 3.0
_PATIENCE = 4  # times the longest gap between imports so far


def _usual_counts(counts: Mapping[int, int], span: int) -> list[int]:
    """The same time of day on earlier days. Until a whole week is known, every earlier span."""
    known = max(counts, default=0)  # the oldest span is not whole
    if known * span >= 7 * DAY and DAY % span == 0:
        return [counts.get(back, 0) for back in range(DAY // span, known, DAY // span)]
    return [counts.get(back, 0) for back in range(max(DAY // span // 4, 1), known)] if known * span >= DAY else []


def check_volume(connection: duckdb.DuckDBPyConnection, settings: Monitoring, now: int) -> Iterator[Finding]:
    span = settings.volume_span
    query = f"""SELECT least(({now} - epoch_us(received)) // {span}, {max(_PAST_DAYS * DAY // span, 7) + 1}), count(*)
                FROM predictions WHERE received <= {moment(now)} GROUP BY 1"""
    counts = dict(connection.execute(query).fetchall())
    count, usual = counts.get(0, 0), _usual_counts(counts, span)
    text = f"{count:,} rows came in the last {describe_age(span)}"
    if settings.min_volume is not None:
        state = state_of(count < settings.min_volume, True)
        yield Finding("volume", "floor", state, f"{text}; the floor is {settings.min_volume:,}")
    low, high = min(usual, default=0), max(usual, default=0)
    text += f", where {low:,} to {high:,} are usual"
    is_low = count < _FALL * low and chance_of_rise(low, 1, count, 1) < LEVEL
    yield Finding("volume", "fall", state_of(is_low, count > 0 and count >= _FALL * low / CALM), text)
    is_high = count > _SURGE * high > 0 and chance_of_rise(count, 1, high, 1) < LEVEL
    yield Finding("volume", "surge", state_of(is_high, count <= CALM * _SURGE * high), text)


def check_refusals(
    now: RowCounts | None, before: RowCounts | None, settings: Monitoring
) -> tuple[Finding, RowCounts | None]:
    """Refused rows are not logged, so the gateway's counts are compared with those of the last look."""
    nothing_new = Finding("refused", "rows", "unsure", "")
    if now is None:
        return nothing_new, None
    if before is None or before.gateway != now.gateway or before.answered > now.answered:
        before = RowCounts(now.gateway, 0, 0)
    refused = now.refused - before.refused
    if (rows := refused + now.answered - before.answered) < _FEWEST_ROWS:
        return nothing_new, before
    is_bad = refused > 0 and intervals.clopper_pearson(refused, rows)[0] > settings.refused
    text = f"{refused:,} of the last {rows:,} rows were refused, or got no result"
    return Finding("refused", "rows", state_of(is_bad, refused <= CALM * settings.refused * rows), text), now


def check_challengers(
    connection: duckdb.DuckDBPyConnection,
    models: Sequence[Judged],
    notices: Mapping[str, ModelNotice],
    settings: Evaluation,
) -> Iterator[Finding]:
    limit = settings.gate.max_failure_rate
    for model in models:
        notice = notices.get(model.name, ModelNotice())
        is_stuck = bool(model.pending and notice.failure and notice.is_stuck)
        text = f"{model.name} cannot score, and {model.pending:,} rows are waiting; `status` says why"
        state = state_of(is_stuck, not model.pending or not notice.failure)
        yield Finding("challenger", f"{model.name} running", state, text if is_stuck else f"{model.name} is scoring")
        rows, failed = connection.execute(
            f"""SELECT count(*), count(error) FROM (SELECT error FROM scores WHERE model = {quoted(model.name)}
                ORDER BY received DESC, sequence DESC LIMIT {settings.monitor.window})"""
        ).fetchall()[0]
        state = state_of(bool(failed) and intervals.clopper_pearson(failed, rows)[0] > limit, failed <= limit * rows)
        text = f"{model.name} failed on {failed:,} of its last {rows:,} rows"
        yield Finding("challenger", f"{model.name} failures", state, text)


def check_labels(connection: duckdb.DuckDBPyConnection, settings: Monitoring, now: int) -> Finding:
    # A job that imports yesterday's file again brings nothing, so each label counts when it first came.
    hours = """SELECT max(arrival) FROM (SELECT min(epoch_us(received)) AS arrival FROM imports GROUP BY id, label)
               GROUP BY arrival // 3600000000 ORDER BY 1"""
    arrivals = [arrival for (arrival,) in connection.execute(hours).fetchall()]
    first, last = connection.execute(
        "SELECT min(epoch_us(received)), max(epoch_us(received)) FROM predictions"
    ).fetchall()[0]
    gaps = [later - earlier for earlier, later in pairwise(arrivals)]
    allowed = settings.labels_within or (max(_PATIENCE * max(gaps), DAY) if len(gaps) >= 2 else None)
    if allowed is None or first is None:
        return Finding("labels", "arriving", "good", "no label is due")
    latest = arrivals[-1] if arrivals else first
    text = f"no label has come for {describe_age(now - latest)}; one is due every {describe_age(allowed)}"
    is_late = now - latest > allowed
    # Without new rows, there may be nothing left to label.
    state = state_of(is_late and (last >= latest or settings.labels_within is not None), not is_late)
    return Finding("labels", "arriving", state, text if is_late else "labels are arriving")
