"""The compiled forest: find each row's leaf in each tree, then add the leaves up in tree order.

There are two ways to find leaves, and both feed one sum, so a row scores the same in any batch.
*Walking* follows each row down each tree, and suits few rows or large trees. *Sweeping* turns the
inputs into bytes and applies every split to a whole block of rows at once.
"""

from typing import Final

import numpy as np

from shadowserve.models.core.machine import (
    LANES,
    Pointer,
    advance_lanes,
    choose,
    compiled,
    load_lanes,
    mask_lanes,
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
    FULL_LEVELS,  # how many levels are walked for every pair of tree and row
    HAS_LOWER_LEVELS,
    MEMBERS,  # the bits of all category sets; 0 if there are none
    SWEEP_FROM,  # the fewest rows for which sweeping is quicker
    PLANE_COUNT,
    PLANES,
    TREE_STEPS,  # where each tree's steps start, and then where the last one's end
    STEPS,
    TREE_LEAVES,  # where each tree's leaves start in SWEEP_VALUES
    SWEEP_VALUES,
) = range(HEADER_WORDS := 19)

# A node is a float64 threshold, the number of its first child, and these flags under its column.
MISSING_CHILD: Final = 3  # which child takes a missing value
INNER_SHIFT: Final = 2  # three bits: which children are not leaves
IS_SET: Final = 32  # the "threshold" is where the set starts in MEMBERS
COLUMN_SHIFT: Final = 6

# A plane is a signed byte per row. It is described by a kind, a column and two arguments.
RANK_PLANE: Final = 0  # how many of some thresholds lie below the value (none, if it is missing), less BIAS
MISSING_PLANE: Final = 1  # an earlier plane, with the highest byte where the value is missing
BIT_PLANE: Final = 2  # a bit for each of PLANE_BITS category codes
BIAS: Final = 128
PLANE_BITS: Final = 7

GROUP: Final = 2048  # the pairs of tree and row that are in progress together
SCRATCH_BYTES: Final = GROUP * 8  # a forest needs this, and a block of bytes per plane


@compiled
def _add_leaves(
    values: Pointer, width: int, leaves: Pointer, pitches: tuple[int, int], trees: int, rows: int, sums: Pointer
) -> None:
    """Add to each row's sum, tree by tree, the value of its leaf."""
    # Four rows at a time, because each addition waits for the one before it.
    whole, (per_tree, per_row) = rows - rows % 4, pitches
    for row in range(0, whole, 4):
        first, second = narrow(sums[row], values), narrow(sums[row + 1], values)
        third, fourth = narrow(sums[row + 2], values), narrow(sums[row + 3], values)
        for tree in range(trees):
            found = shift(leaves, tree * per_tree + row * per_row)
            first += values[found[0] * width]
            second += values[found[per_row] * width]
            third += values[found[2 * per_row] * width]
            fourth += values[found[3 * per_row] * width]
        sums[row], sums[row + 1], sums[row + 2], sums[row + 3] = first, second, third, fourth
    for row in range(whole, rows):
        total = narrow(sums[row], values)
        for tree in range(trees):
            total += values[leaves[tree * per_tree + row * per_row] * width]
        sums[row] = total


@compiled
def _descend(nodes: Pointer, members: Pointer, has_sets: bool, node: int, row: Pointer, stride: int) -> int:
    """Which of a node's children a row goes to."""
    flags, threshold = signed(nodes[4 * node + 3]), pointer(nodes, np.float64)[2 * node]
    value = row[(flags >> COLUMN_SHIFT) * stride]
    child = signed(value > threshold)
    if has_sets:
        in_set = ((flags & IS_SET) != 0) & (value == value)
        bit = choose(in_set, signed(threshold + value), 0)
        child = choose(in_set, (members[bit >> 5] >> (bit & 31)) & 1, child)
    return signed(choose(value != value, flags & MISSING_CHILD, child))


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
    members, has_sets = shift(pool, header[MEMBERS]), header[MEMBERS] != 0
    for row in range(rows):
        for tree in range(trees):
            leaves[row * trees + tree] = roots[tree]
    # On the upper levels few pairs have reached a leaf, and those just stay there.
    for _ in range(header[FULL_LEVELS]):
        for row in range(rows):
            own, values = shift(leaves, row * trees), shift(registers, row)
            for tree in range(trees):
                node = signed(own[tree])
                own[tree] = nodes[4 * node + 2] + _descend(nodes, members, has_sets, node, values, stride)
    count = 0
    for row in range(rows if header[HAS_LOWER_LEVELS] else 0):
        for slot in range(row * trees, (row + 1) * trees):
            waiting[count] = (slot << 8) | row
            count += 1
    while count:
        kept = 0
        for position in range(count):
            pair = signed(waiting[position])
            node = signed(leaves[pair >> 8])
            child = _descend(nodes, members, has_sets, node, shift(registers, pair & 255), stride)
            first, flags = nodes[4 * node + 2], signed(nodes[4 * node + 3])
            leaves[pair >> 8], waiting[kept] = first + child, pair
            kept += (flags >> (INNER_SHIFT + child)) & 1
        count = kept


@compiled
def _rank(ruler: Pointer, half: int, column: Pointer, rows: int, plane: Pointer, ranks: Pointer) -> None:
    """A table of even buckets gives a rank's lower bound, and a short binary search the rest."""
    numbers = pointer(ruler, np.float64)
    origin, scale, last = numbers[0], numbers[1], numbers[2]
    bounds, thresholds = pointer(shift(numbers, 4 + signed(numbers[3])), np.uint8), shift(numbers, 4)
    for row in range(rows):
        place = (column[row] - origin) * scale
        place = place if place > 0 else 0.0
        ranks[row] = np.int32(place if place < last else last)
    for row in range(rows):
        rank, step, value = signed(bounds[ranks[row]]), half, column[row]
        while step:
            rank = choose(value > thresholds[rank + step - 1], rank + step, rank)
            step >>= 1
        plane[row] = rank - BIAS


@compiled
def _fill_planes(
    pool: Pointer, header: Pointer, registers: Pointer, stride: int, rows: int, planes: Pointer, spare: Pointer
) -> None:
    for index in range(header[PLANE_COUNT]):
        description = shift(pool, header[PLANES] + 4 * index)
        column, plane = shift(registers, description[1] * stride), shift(planes, index * BLOCK)
        if description[0] == RANK_PLANE:
            _rank(shift(pool, description[2]), signed(description[3]), column, rows, plane, spare)
        elif description[0] == MISSING_PLANE:
            ranks = shift(planes, description[2] * BLOCK)
            for row in range(rows):
                plane[row] = choose(column[row] != column[row], BIAS - 1, ranks[row])
        else:
            first = description[2]
            for row in range(rows):
                bit = column[row] - first
                plane[row] = choose((bit >= 0) & (bit < PLANE_BITS), 1 << (signed(bit) & 7), 0)


@compiled
def _sweep(pool: Pointer, header: Pointer, first_tree: int, trees: int, planes: Pointer, leaves: Pointer) -> None:
    """Each lane holds the leaf that its row would reach by going left from here on."""
    starts, steps = shift(pool, header[TREE_STEPS] + first_tree), shift(pool, header[STEPS])
    for tree in range(trees):
        lanes, start, end = zero_lanes(), signed(starts[tree]), signed(starts[tree + 1])
        if header[MEMBERS]:
            for index in range(start, end):
                step = shift(steps, 5 * index)
                lanes = advance_lanes(lanes, mask_lanes(load_lanes(shift(planes, step[4])), step[0]), shift(step, 1))
        else:
            for index in range(start, end):
                step = shift(steps, 5 * index)
                lanes = advance_lanes(lanes, load_lanes(shift(planes, step[4])), shift(step, 1))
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
        _fill_planes(pool, header, registers, stride, rows, planes, leaves)
    values = shift(pool, header[SWEEP_VALUES if sweeping else VALUES])
    most_trees, width = GROUP // (BLOCK if sweeping else rows), signed(header[WIDTH])

    tree = signed(0)
    for run in range(header[RUN_COUNT]):
        end, first_output = signed(pool[header[RUNS] + 2 * run]), pool[header[RUNS] + 2 * run + 1]
        while tree < end:
            trees = min(end - tree, most_trees)
            pitches = (BLOCK, 1) if sweeping else (1, trees)
            if sweeping:
                for first in range(0, rows, LANES):
                    _sweep(pool, header, tree, trees, shift(planes, first), shift(leaves, first))
            else:
                _walk(pool, header, tree, trees, registers, stride, rows, leaves, shift(leaves, GROUP))
            for part in range(width):
                sums = shift(registers, outputs[first_output + part] * stride)
                if header[IS_SINGLE]:
                    _add_leaves(shift(pointer(values, np.float32), part), width, leaves, pitches, trees, rows, sums)
                else:
                    _add_leaves(shift(pointer(values, np.float64), part), width, leaves, pitches, trees, rows, sums)
            tree += trees
