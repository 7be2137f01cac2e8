"""The evaluator: metrics with intervals, paired comparisons, thresholds and verdicts.

A feed turns an endpoint's log or a table into `Rows`. The engine then makes two passes, each with a result
that can be merged: tallies, which give every figure, and the rows' influences, which give the intervals.
"""
