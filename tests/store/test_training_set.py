from shadowserve import times

from ..lending import ROW
from ..support import exported, write_service
from .logs import Log


def test_a_training_set_has_mature_first_answers_as_the_model_read_them(project):
    write_service(project, "loans", 'champion: {model: "piped:1"}')
    write_service(project, "loans", "labels: {maturity: 30d}", "eval")
    odd = {"INCOME": "50000.5", "Age": 30, "dti": "NaN", "region": 7, "label": "sent"}
    old = times.now() - 31 * times.DAY
    with Log(project, "loans") as log:
        log.write(["a", "b", "silent", "young"], [ROW, odd, ROW, ROW], [old, old + 1, old + 2, None])
        log.write(["a"], [ROW | {"age": 77}], [old])
        log.label(["a", "b", "young"], ["1", "1", "1"])
        log.label(["b"], ["0"])
    rows = exported(project, "loans", "--training")
    assert [{name: value for name, value in row.items() if name != "time"} for row in rows] == [
        {"id": "a", "label": "1", **ROW, "feature:label": None},
        {"id": "b", "label": "0", "income": 50000.5, "age": 30, "dti": None, "region": "7", "feature:label": "sent"},
    ]
    write_service(project, "loans", "labels: {maturity: 30d, silence: negative}", "eval")
    assert [row["label"] for row in exported(project, "loans", "--training")] == ["1", "0", "0"]
