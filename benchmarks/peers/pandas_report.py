"""Point values alone, overall and by segment, with pandas and scikit-learn. Takes the scores' and the labels' files."""

import json
import sys

import pandas as pd
from sklearn import metrics


def figures(rows, model):
    labels, scores = rows["y"].to_numpy(), rows[model].to_numpy()
    (tn, fp), (fn, tp) = metrics.confusion_matrix(labels, scores >= 0.5).tolist()
    false_rates, true_rates, _ = metrics.roc_curve(labels, scores)
    return {
        "accuracy": (tp + tn) / len(labels),
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "f1": 2 * tp / (2 * tp + fp + fn),
        "roc_auc": metrics.auc(false_rates, true_rates),
        "ks": abs(true_rates - false_rates).max(),
        "average_precision": metrics.average_precision_score(labels, scores),
        "log_loss": metrics.log_loss(labels, scores),
        "brier": metrics.brier_score_loss(labels, scores),
    }


if __name__ == "__main__":
    joined = pd.read_parquet(sys.argv[1]).merge(pd.read_parquet(sys.argv[2]), on="id")
    groups = [("all", joined), *joined.groupby("region")]
    print(json.dumps({name: {model: figures(rows, model) for model in ("old", "new")} for name, rows in groups}))
