labels: {maturity: 0d, silence: unknown}
segments: [poutcome]
gate: {metric: roc_auc, margin: 0, min_rows: 1000, min_per_class: 30, planned_rows: 5000}
