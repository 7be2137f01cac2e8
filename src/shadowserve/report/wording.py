"""The sentences that the terminal and the page share."""

from shadowserve.eval.results import Counts, Findings, Report

LEFT_OUT = {
    "repeated": "had an id that was answered before",
    "immature": "are too young for their labels to be trusted",
    "unlabelled": "have no label",
    "unscored": "have a label and no score",
}
WEIGHTED_CLASSES = (
    "The rows are a sample. The matrix counts them; the figures weight each by the rows that it stands for."
)


def count_remarks(counts: Counts) -> list[str]:
    remarks = {
        "without a label count as negative": counts.assumed_negative,
        "ids have conflicting labels": counts.conflicting,
        "labels do not count, since their rows were picked for retraining": counts.picked,
        "await a score": counts.pending,
    }
    return [f"{count:,} {remark}" for remark, count in remarks.items() if count]


def segment_value(segment: Findings) -> str:
    return "(missing)" if segment.value is None else segment.value


def remarks(report: Report, name: str) -> list[str]:
    """What there is to say of a challenger besides the gate's checks."""
    comparison = report.overall.comparisons[name]
    found = comparison.reasons[len(comparison.checks) :]
    if worse := report.worse_segments(name):
        found.append("it is worse where " + "; ".join(f"{one.field} is {segment_value(one)}" for one in worse[:10]))
    if (agreement := comparison.agreement) is not None and agreement.agreement is not None:
        flips = ", ".join(
            f"{count:,} from {flip.replace(' -> ', ' to ', 1)}" for flip, count in list(agreement.flips.items())[:4]
        )
        found.append(
            f"they agree on {agreement.agreement:.1%} of {agreement.rows:,} rows"
            + (f"; it changes {flips}" if flips else "")
        )
    if comparison.only_challenger_right or comparison.only_champion_right:
        found.append(
            f"where they differ, it is right {comparison.only_challenger_right:,} times and the champion "
            f"{comparison.only_champion_right:,}"
        )
    if (bounds := comparison.bounds) is not None:
        found.append(
            f"its gain in accuracy lies between {bounds.low:+.4f} and {bounds.high:+.4f}: "
            f"{bounds.unknown_share:.1%} of rows would be decided otherwise and have no outcome"
        )
        if bounds.break_even is not None:
            found.append(f'they are level if {bounds.break_even:.1%} of those rows are "{report.classes[1]}"')
    return found


def metric_title(name: str) -> str:
    known = {"roc_auc": "ROC AUC", "ks": "KS", "mae": "MAE", "rmse": "RMSE", "r2": "R²", "brier": "Brier score"}
    known |= {name: name.upper() for name in ("ndcg", "mrr", "bleu", "ter", "meteor")} | {"bertscore": "BERTScore"}
    known |= {"ndcg_at_k": "NDCG at k", "group_auc": "AUC per group", "mean_iou": "mean IoU"}
    known |= {f"map{end}": f"mAP{end.replace('_', ' at IoU 0.')}" for end in ("", "_50", "_75")}
    known |= {f"rouge_{kind}": f"ROUGE-{kind.upper()}" for kind in "12l"}
    return known.get(name, name.replace("_", " ").replace("f1", "F1"))


def sentence(text: str) -> str:
    return text if text.startswith("mAP") else text[:1].upper() + text[1:]
