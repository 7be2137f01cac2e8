"""A model that answers with the best of a subject's candidates."""

from shadowserve.models.inputs import RowError
from shadowserve.models.json_rows import Json
from shadowserve.models.model import Model
from shadowserve.services import fit
from shadowserve.services.gateway.arms import Arm
from shadowserve.services.gateway.calls import Answer, Calls, Failure, Noted, failure
from shadowserve.services.gateway.metrics import Metrics
from shadowserve.services.releases import Loaded
from shadowserve.store.catalog import Role


class RankingArm(Arm):
    def __init__(self, model: Model, role: Role, loaded: Loaded, metrics: Metrics) -> None:
        super().__init__(model, role, loaded, metrics)
        self._ranker = fit.ranker(model, loaded.endpoint, loaded.release)
        self._top = loaded.release.top

    def answer(self, calls: Calls) -> list[Answer | Failure]:
        return list(map(self._one, calls.ids, calls.features, strict=True))

    def _one(self, row_id: str, features: Json) -> Answer | Failure:
        try:
            scored = self._ranker.score(features)
        except RowError as error:
            return failure(row_id, error.problems)
        answer = Noted(row_id, *fit.choice(scored, self._task, self.threshold), model=self.name)
        if self._task == "matching":
            answer.threshold = self.threshold
        else:
            answer.results = [
                {"id": scored.ids[at], "score": float(scored.scores[at])} for at in scored.best(self._top)
            ]
        vars(answer)["scores"] = scored.scores.tolist()
        return answer
