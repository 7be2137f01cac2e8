"""PMML 3.x to 4.4, compiled to the core. Each model type is a module and an entry in `models.py`."""

from shadowserve.models.pmml.document import read

__all__ = ["read"]
