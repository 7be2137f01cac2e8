"""Judging models with few labels or none, and finding where they fail. It works on a sample of an endpoint's log."""
