"""ONNX graphs, which run on ONNX Runtime between the core's preprocessing and its checks."""

from shadowserve.models.onnx.network import read

__all__ = ["read"]
