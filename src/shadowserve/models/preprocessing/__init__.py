"""Fitted preprocessing as plain data, the sources that it comes from, and its place in the graph."""
