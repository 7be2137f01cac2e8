# Will a client subscribe to a term deposit? The champion answers; the challengers score the log.
champion: {model: "scorecard:1", threshold: 0.12}
challengers:
  - {model: "boosted:1"}  # without a threshold, it is judged at the champion's volume
  - {model: "network:1", sample: 0.5}
classes: {positive: "yes", negative: "no"}
