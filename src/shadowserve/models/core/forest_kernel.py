"""The compiled forest: find each row's leaf in each tree, then add the leaves up in tree order.

There are two ways to find leaves, and both feed one sum, so a row scores the same in any batch.
*Walking* follows each row down each tree, and suits few rows or large trees. *Sweeping* turns the
inputs into bytes and applies every split to a whole block of rows at once.
"""

from typing import Final

import numpy as np

from shadowserve.models.core.machine import (
    Pointer,
    advance_lanes,
    choose,
    compiled,
    narrow,
    pointer,
    shift,
    signed,
    store_lanes,
    zero_lanes,
)
from shadowserve.models.core.ops import BLOCK

# The words of a forest's header. Those that name an array hold its offset in the pool, in words.
(
    WIDTH,  # values per leaf
    IS_SINGLE,  # whether values and sums are float32
    RUN_COUNT,
    RUNS,  # per run of trees that add to the same outputs: its end, and its first output
    OUTPUT_COUNT,
    BASES,  # what each output starts from
    VALUES,  # per node
    ROOTS,
    NODES,
    MEMBERS,  # the bits of all category sets; 0 if there are none
    SWEEP_FROM,  # the fewest rows for which sweeping is quicker
    PLANE_COUNT,
    PLANES,
    TREE_STEPS,  # where each tree's steps start, and then where the last one's end
    STEPS,
    TREE_LEAVES,  # where each tree's leaves start in SWEEP_VALUES
    SWEEP_VALUES,
) = range(HEADER_WORDS := 17)

# A node is a float64 threshold, the number of its first child, and these flags under its column.
MISSING_CHILD: Final = 3  # which child takes a missing value
INNER_SHIFT: Final = 2  # three bits: which children are not leaves
IS_SET: Final = 32  # the "threshold" is where the set starts in MEMBERS
COLUMN_SHIFT: Final = 6

# A plane is a byte per row. It is described by a kind, a column and two arguments.
RANK_PLANE: Final = 0  # how many of some thresholds lie below the value; 0 if it is missing
MISSING_PLANE: Final = 1  # an earlier plane, with 255 where the value is missing
BIT_PLANE: Final = 2  # a bit for each of eight category codes

GROUP: Final = 2048  # the pairs of tree and row that are in progress together
SCRATCH_BYTES: Final = GROUP * 8  # a forest needs this, and a block of bytes per plane


@compiled
def _add_leaves(values: Pointer, width: int, leaves: Pointer, pitch: int, trees: int, rows: int, sums: Pointer) -> None:
    """Add to each row's sum, tree by tree, the value of its leaf."""
    # Four rows at a time, because each addition waits for the one before it.
    whole = rows - rows % 4
    for row in range(0, whole, 4):
        first, second = narrow(sums[row], values), narrow(sums[row + 1], values)
        third, fourth = narrow(sums[row + 2], values), narrow(sums[row + 3], values)
        for tree in range(trees):
            found = shift(leaves, tree * pitch + row)
            first += values[found[0] * width]
            second += values[found[1] * width]
            third += values[found[2] * width]
            fourth += values[found[3] * width]
        sums[row], sums[row + 1], sums[row + 2], sums[row + 3] = first, second, third, fourth
    for row in range(whole, rows):
        total = narrow(sums[row], values)
        for tree in range(trees):
            total += values[leaves[tree * pitch + row] * width]
        sums[row] = total


@compiled
def _walk(
    pool: Pointer,
    header: Pointer,
    first_tree: int,
    trees: int,
    registers: Pointer,
    stride: int,
    rows: int,
    leaves: Pointer,
    waiting: Pointer,
) -> None:
    """Move all pairs of tree and row down a level at a time, so that no load waits for another."""
    nodes, roots = shift(pool, header[NODES]), shift(pool, header[ROOTS] + first_tree)
    thresholds, members = pointer(nodes, np.float64), shift(pool, header[MEMBERS])
    has_sets = header[MEMBERS] != 0
    count = 0
    for row in range(rows):
        for tree in range(trees):
            slot = tree * rows + row
            leaves[slot] = roots[tree]
            waiting[count] = (slot << 8) | row
            count += 1
    while count:
        kept = 0
        for position in range(count):
            pair = signed(waiting[position])
            node = signed(leaves[pair >> 8])
            flags = signed(nodes[4 * node + 3])
            value = registers[(flags >> COLUMN_SHIFT) * stride + (pair & 255)]
            child = signed(value > thresholds[2 * node])
            if has_sets:
                in_set = ((flags & IS_SET) != 0) & (value == value)
                bit = choose(in_set, signed(thresholds[2 * node] + value), 0)
                child = choose(in_set, (members[bit >> 5] >> (bit & 31)) & 1, child)
            child = choose(value != value, flags & MISSING_CHILD, child)
            leaves[pair >> 8] = nodes[4 * node + 2] + child
            waiting[kept] = pair
            kept += (flags >> (INNER_SHIFT + child)) & 1
        count = kept


@compiled
def _fill_planes(pool: Pointer, header: Pointer, registers: Pointer, stride: int, rows: int, planes: Pointer) -> None:
    for index in range(header[PLANE_COUNT]):
        description = shift(pool, header[PLANES] + 4 * index)
        column, plane = shift(registers, description[1] * stride), shift(planes, index * BLOCK)
        if description[0] == RANK_PLANE:
            # The thresholds are padded with infinity to one less than a power of two.
            thresholds = pointer(shift(pool, description[2]), np.float64)
            for row in range(rows):
                plane[row] = 0
            half = (signed(description[3]) + 1) >> 1
            while half:
                probes = shift(thresholds, half - 1)
                for row in range(rows):
                    rank = signed(plane[row])
                    plane[row] = rank + half * signed(column[row] > probes[rank])
                half >>= 1
        elif description[0] == MISSING_PLANE:
            ranks = shift(planes, description[2] * BLOCK)
            for row in range(rows):
                plane[row] = ranks[row] | (255 if column[row] != column[row] else 0)
        else:
            for row in range(rows):
                bit = column[row] - description[2]
                plane[row] = choose((bit >= 0) & (bit < 8), 1 << (signed(bit) & 7), 0)


@compiled
def _sweep(pool: Pointer, header: Pointer, first_tree: int, trees: int, planes: Pointer, leaves: Pointer) -> None:
    """Each lane holds the leaf that its row would reach by going left from here on."""
    starts, steps = shift(pool, header[TREE_STEPS] + first_tree), shift(pool, header[STEPS])
    for tree in range(trees):
        lanes = zero_lanes()
        for index in range(signed(starts[tree]), signed(starts[tree + 1])):
            step = shift(steps, 5 * index)
            lanes = advance_lanes(lanes, shift(planes, step[4]), step)
        store_lanes(lanes, pool[header[TREE_LEAVES] + first_tree + tree], shift(leaves, tree * BLOCK))


@compiled
def run_forest(
    pool: Pointer, header: Pointer, outputs: Pointer, registers: Pointer, stride: int, rows: int, scratch: Pointer
) -> None:
    """Score a block of rows into the registers that `outputs` lists."""
    bases = pointer(shift(pool, header[BASES]), np.float64)
    for output in range(header[OUTPUT_COUNT]):
        sums = shift(registers, outputs[output] * stride)
        for row in range(rows):
            sums[row] = bases[output]

    leaves = pointer(scratch, np.uint32)
    planes = shift(pointer(scratch, np.uint8), SCRATCH_BYTES)
    sweeping = rows >= header[SWEEP_FROM]
    if sweeping:
        _fill_planes(pool, header, registers, stride, rows, planes)
    values = shift(pool, header[SWEEP_VALUES if sweeping else VALUES])
    pitch, width = BLOCK if sweeping else rows, signed(header[WIDTH])

    tree = signed(0)
    for run in range(header[RUN_COUNT]):
        end, first_output = signed(pool[header[RUNS] + 2 * run]), pool[header[RUNS] + 2 * run + 1]
        while tree < end:
            trees = min(end - tree, GROUP // pitch)
            if sweeping:
                _sweep(pool, header, tree, trees, planes, leaves)
            else:
                _walk(pool, header, tree, trees, registers, stride, rows, leaves, shift(leaves, GROUP))
            for part in range(width):
                sums = shift(registers, outputs[first_output + part] * stride)
                if header[IS_SINGLE]:
                    _add_leaves(shift(pointer(values, np.float32), part), width, leaves, pitch, trees, rows, sums)
                else:
                    _add_leaves(shift(pointer(values, np.float64), part), width, leaves, pitch, trees, rows, sums)
            tree += trees
