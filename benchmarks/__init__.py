"""Measurements, long runs and simulations. docs/benchmarks.md says how to run each and what it found."""
