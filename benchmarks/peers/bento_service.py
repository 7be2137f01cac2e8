"""An ordinary BentoML service, set up for speed: no access log, and no hop to a thread."""

import os

import bentoml
import numpy as np
import xgboost


@bentoml.service(workers=1, logging={"access": {"enabled": False}}, http={"host": "127.0.0.1"})
class Ordinary:
    def __init__(self):
        self.booster = xgboost.Booster({"nthread": 1}, model_file=os.environ["MODEL_FILE"])
        self.names = self.booster.feature_names

    def score(self, rows):
        values = np.array([[row[name] for name in self.names] for row in rows], np.float32)
        return self.booster.inplace_predict(values, validate_features=False).tolist()

    @bentoml.api
    async def predict(self, features: dict[str, float]) -> dict:
        return {"score": self.score([features])[0]}

    @bentoml.api
    async def rank(self, features: dict[str, float], candidates: list[dict]) -> dict:
        scores = self.score([features | one["features"] for one in candidates])
        return {"results": [{"id": candidates[at]["id"], "score": scores[at]} for at in np.argsort(scores)[::-1][:10]]}

    @bentoml.api
    async def batch(self, rows: list[dict[str, float]]) -> dict:
        return {"scores": self.score(rows)}
