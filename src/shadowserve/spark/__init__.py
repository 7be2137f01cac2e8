"""Evaluation and backfill on Spark. It only moves Arrow and NumPy batches: all the work is the usual functions'."""
