"""Does every fault several times, in a random order, to a gateway under load. Takes the rounds and a seed."""

import random
import sys

from tests import lending
from tests.services.faults import FAULTS, flip_a_length_and_repair, lose_scores_and_repair, reload, survive

from .measuring import scratch


def main(rounds=3, seed=0):
    chance = random.Random(seed)
    for _ in range(rounds):
        faults = [*FAULTS.values(), reload(50), lose_scores_and_repair, flip_a_length_and_repair]
        chance.shuffle(faults)
        with scratch() as project:
            lending.build(project)
            answers = survive(project, faults, chance)
        print(f"{len(faults)} faults: all {answers:,} answers are logged once, with both shadow scores.", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
