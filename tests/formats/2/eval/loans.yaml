format: 1
labels: {maturity: 0d}
segments: [region]
gate: {metric: accuracy, min_rows: 10, guardrails: [{metric: recall, min: 0.1}]}
monitor: {window: 100}
checks: [{name: older, add: {age: 1}, max_failure_rate: 0.5}]
