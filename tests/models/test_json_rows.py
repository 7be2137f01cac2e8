"""Rows that are decoded straight from JSON must bind exactly as dicts do, whatever came before them."""

import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowserve.models.binding import Binder
from shadowserve.models.core.words import Words
from shadowserve.models.inputs import Input
from shadowserve.models.json_rows import JsonBinder

USUAL = {"age": 30, "dti": 0.5, "zone": "north", "is_new": True, 'say "x"': 1}
KINDS = {"age": "number", "dti": "number", "zone": "text", "is_new": "boolean", 'say "x"': "number"}
KEYS = st.sampled_from([*USUAL, "AGE", "dti_", "Dti", "is new", "other"])
VALUES = st.sampled_from([None, 0, 1, -2.5, 10**25, 10**400, True, "NaN", "?", "7", "", "south", [1], {"a": 1}])
INPUTS = st.lists(st.tuples(st.sampled_from(list(USUAL)), st.booleans()), min_size=1, unique_by=lambda pair: pair[0])


@st.composite
def rows(draw):
    row = {name: value for name, value in USUAL.items() if name not in draw(st.sets(KEYS, max_size=2))}
    return row | draw(st.dictionaries(KEYS, VALUES, max_size=2))


@settings(max_examples=400)
@given(INPUTS, st.lists(st.lists(rows(), min_size=1, max_size=3), min_size=2, max_size=6))
def test_the_same_lines_and_the_same_problems(inputs, batches):
    specs = [Input(name, KINDS[name], optional, missing_texts=("?",) * (name == "dti")) for name, optional in inputs]
    binder, words = Binder(specs, bare=False), Words()
    quick = JsonBinder(binder)
    for batch in batches:
        batch = [
            {name: value for name, value in row.items() if name in dict(inputs) or '"' not in name} for row in batch
        ]
        expected, problems = binder.rows(batch * 30, words)
        lines, found = quick.rows([json.dumps(row).encode() for row in batch] * 30, words)
        assert found == problems
        np.testing.assert_array_equal(lines, expected)
