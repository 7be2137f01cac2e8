"""The kernel's instruction set. An instruction is five words: operation, result, and three arguments."""

from typing import Final

# Arguments are registers. A missing operand gives a missing result unless a comment says otherwise.
ADD: Final = 0
SUBTRACT: Final = 1
MULTIPLY: Final = 2
DIVIDE: Final = 3
MINIMUM: Final = 4
MAXIMUM: Final = 5
LESS: Final = 6
LESS_EQUAL: Final = 7
EQUAL: Final = 8
AND: Final = 9  # false if either is false, even if the other is missing
OR: Final = 10  # true if either is true, even if the other is missing
COALESCE: Final = 11  # the first unless it is missing, else the second
SELECT: Final = 12  # the second if the first is true, the third if it is false
IS_MISSING: Final = 13  # never missing
SINGLE: Final = 14  # rounded to float32
ABSOLUTE: Final = 15
FLOOR: Final = 16
SQRT: Final = 17
EXP: Final = 18
LOG: Final = 19
TANH: Final = 20
ERFC: Final = 21
POWER: Final = 22

# No instruction: the first registers are filled from the input before a block begins.
INPUT: Final = 23

# The first argument is an offset into the pool; `layout.py` says what lies there.
CONSTANT: Final = 24
TABLE: Final = 25
SEARCH: Final = 26
LINEAR: Final = 27
DISTANCE: Final = 28
OVERFLOW: Final = 29  # the number of the first term whose magnitude reaches a limit; missing if none does
FOREST: Final = 30

# These exist only in the graph.
PART: Final = 31  # one result of a FOREST or a HOST
HOST: Final = 32  # a Python function, which runs between two calls of the kernel

WIDTH: Final = 5
BLOCK: Final = 256  # the rows that pass through the instructions together
