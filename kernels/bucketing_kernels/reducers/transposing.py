"""Gather messages, which are rows, into scratch memory that has a row for each feature."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..jit.compiling import CACHE_LINE_BYTES, i64, inlined, prefetch, u64
from ..ordering import Array

TILE = 8
AHEAD = 48
PREFETCHED_FEATURES = 128


def _move_tile(
    _context: Any, values: Any, firsts: Any, feature: Any, scratch: Any, place: Any, stride: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, firsts, feature, scratch, place, stride = arguments
        kind = signature.args[0]
        vector = ir.VectorType(context.get_data_type(kind.dtype), TILE)
        source = context.make_array(kind)(context, builder, values).data
        sink = context.make_array(signature.args[3])(context, builder, scratch).data

        def at(data: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        def interleaved(one: Any, other: Any, half: int) -> Any:
            lanes = [half * TILE // 2 + lane // 2 + lane % 2 * TILE for lane in range(TILE)]
            return builder.shuffle_vector(one, other, ir.VectorType(ir.IntType(32), TILE)(lanes))

        rows = [
            builder.load(at(source, builder.add(first, feature)), align=1)
            for first in cgutils.unpack_tuple(builder, firsts)
        ]
        for _ in range(TILE.bit_length() - 1):  # Three perfect shuffles transpose eight rows.
            pairs = zip(rows[: TILE // 2], rows[TILE // 2 :], strict=True)
            rows = [interleaved(*pair, half) for pair in pairs for half in (0, 1)]
        for row in rows:
            builder.store(row, at(sink, place), align=1)
            place = builder.add(place, stride)

    return numba.void(values, firsts, feature, scratch, place, stride), generate


move_tile = intrinsic(_move_tile)  # In vector registers, which LLVM does not find by itself.


@inlined
def row_length(slots: int) -> int:
    """Whole tiles, and an odd number of them, or all rows would share a few sets of the cache."""
    return ((slots + TILE - 1) // TILE | 1) * TILE


@inlined
def _first_value(values: Array, gather: Array | None, edges: Array, slot: int) -> int:
    """Where a slot's message begins in `values`. Padding gets that of edge 0."""
    edge = u64(max(edges[u64(min(slot, len(edges) - 1))], 0))
    if gather is None:
        return i64(edge) * i64(values.shape[1])
    prefetch(gather, edges[u64(min(slot + AHEAD, len(edges) - 1))])
    return i64(gather[edge]) * i64(values.shape[1])


@inlined
def _fetch(values: Array, gather: Array | None, edges: Array, slot: int) -> int:
    """Also asks for a later slot's message."""
    ahead = _first_value(values, gather, edges, slot + AHEAD)
    width = min(values.shape[1], PREFETCHED_FEATURES)
    for index in range(0, width, CACHE_LINE_BYTES // values.itemsize):
        prefetch(values, ahead + index)
    prefetch(values, ahead + width - 1)  # Rows need not begin a line.
    return _first_value(values, gather, edges, slot)


@inlined
def load_slots(
    values: Array, gather: Array | None, edges: Array, start: int, stop: int, scratch: Array
) -> None:
    features, stride = values.shape[1], row_length(stop - start)
    for slot in range(start, stop, TILE):
        firsts = (
            _fetch(values, gather, edges, slot),
            _fetch(values, gather, edges, slot + 1),
            _fetch(values, gather, edges, slot + 2),
            _fetch(values, gather, edges, slot + 3),
            _fetch(values, gather, edges, slot + 4),
            _fetch(values, gather, edges, slot + 5),
            _fetch(values, gather, edges, slot + 6),
            _fetch(values, gather, edges, slot + 7),
        )
        for feature in range(0, features - TILE + 1, TILE):
            move_tile(values, firsts, feature, scratch, feature * stride + slot - start, stride)
        for feature in range(features - features % TILE, features):
            for lane in range(TILE):
                place = feature * stride + slot - start + lane
                scratch[u64(place)] = values.flat[firsts[lane] + feature]
