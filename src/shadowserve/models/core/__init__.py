"""The scoring core.

A front end describes a model as a `Graph` of float64 values, in which NaN means missing. A `Program`
lays that graph out as instructions for one compiled kernel, which scores one row or a million.
"""
