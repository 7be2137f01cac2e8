"""Bundles, their inputs and preprocessing, and the front ends that compile model files to the core."""
