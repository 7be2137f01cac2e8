"""XGBoost's JSON and UBJSON files, compiled to the core. XGBoost itself is not needed to score them."""

from shadowserve.models.xgboost.booster import read

__all__ = ["read"]
