"""The two functions of a kernel. Each takes the address of a job.

Any number of threads call `walk`, and claim *shares* of the slots until none is left. A share has
the chunks that begin in it. A row is one chunk unless it is a *hub*, with at least twice `CHUNK`
edges. A hub's chunks have that length, and the last takes the rest too. Each leaves its state in
the job's scratch, and `merge_hubs` then merges those in order. So the bits do not depend on which
thread took what.

In the job, an array is the `id` of NumPy's object, since asking for its address takes longer than
a small kernel does. Two last words are zero at first: one counts the shares that are claimed, and
the other is set if there is a hub.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from llvmlite import ir

from ..formulas.expression import Block, Step
from ..formulas.operations import OPERATIONS
from ..formulas.plan import HEADER, ITEM_BYTES, Plan
from . import functions
from .tables import COMPUTED, Strip, TableStrip, load, store
from .vectors import DOUBLE, INT, LONG, Value, Vector, choose, count_to, repeat

CHUNK = 512  # A power of two.
SLOTS_AHEAD = 48
"""Between asking for an edge's rows and using them."""
ROWS_AHEAD = 12
"""The same for the rows of a node."""
SHARE_VALUES = 1 << 15
MOST_SHARES = 1024
DATA_OFFSET = object.__basicsize__
"""Of the first field of NumPy's `PyArrayObject`, which is the address of its items."""
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class KernelWriter:
    def __init__(self, plan: Plan, most_lanes: int, slot_work: int) -> None:
        """`slot_work` is the time for an edge, in values of a plain sum."""
        self.least_share = max(SHARE_VALUES // slot_work, 1)
        self.plan, self.kernel = plan, plan.kernel
        self.tables = (*self.kernel.operands, *self.kernel.maps, *self.kernel.folds)
        width = plan.sizes[-1]
        self.strip_count = -(-width // most_lanes)
        # Several strips have one length, in whole half registers if that takes no more of them.
        self.features = min(-(-width // (8 * self.strip_count)) * 8, most_lanes, width)
        self.lanes = 1 << (self.features - 1).bit_length()
        self.state_bytes = self.lanes * sum(ITEM_BYTES[each] for each in self.kernel.state_dtypes)
        self.chunk_bytes = self.state_bytes * self.strip_count * math.prod(plan.sizes[:-1])
        """The scratch for each `CHUNK` slots."""

    def walk(self) -> ir.Module:
        self._begin("walk")
        builder, slots = self.builder, self.header["slots"]
        least = LONG(self.least_share)
        share = builder.udiv(slots, LONG(MOST_SHARES))
        share = builder.select(builder.icmp_signed(">", share, least), share, least)

        def take_share() -> tuple[Value, list[Value]]:
            begin = builder.mul(
                builder.atomic_rmw("add", self.claimed, LONG(1), "monotonic"), share
            )
            is_left = builder.icmp_signed("<", begin, slots)
            with builder.if_then(is_left):
                end = builder.add(begin, share)
                end = builder.select(builder.icmp_signed("<", end, slots), end, slots)
                row, first = self._first_chunk(begin)
                with builder.if_then(builder.icmp_signed("<", first, end)):
                    self._take_chunks(row, first, end)
            return is_left, []

        repeat(builder, [], take_share)
        builder.ret_void()
        return builder.module

    def _take_chunks(self, row: Value, first: Value, end: Value) -> None:
        builder = self.builder

        def take_chunk(row: Value, first: Value) -> tuple[Value, list[Value]]:
            row_start, row_stop = self._slots_of(row)
            stop, degree = self._chunk_stop(first, row_stop), builder.sub(row_stop, row_start)
            is_hub = builder.icmp_signed(">=", degree, LONG(2 * CHUNK))
            node = self._id("nodes", row)
            later_node = self._id("nodes", self._ahead(row, ROWS_AHEAD, "rows"))

            def take_strip(strip: Strip, tables: list[TableStrip]) -> None:
                for table in tables:
                    if table.table.place == self.kernel.side:
                        table.prefetch(later_node)
                state = self._fold_slots(tables, node, first, stop)
                if state:
                    with builder.if_else(is_hub) as (hub, light):
                        with hub:
                            self._store_state(first, strip, state)
                            builder.store_atomic(LONG(1), self.has_hubs, "monotonic", 8)
                        with light:
                            self._finish(tables, node, degree, state)

            self._each_strip(take_strip)
            is_done = builder.icmp_signed("==", stop, row_stop)
            next_row = builder.select(is_done, builder.add(row, LONG(1)), row)
            return builder.icmp_signed("<", stop, end), [next_row, stop]

        repeat(builder, [row, first], take_chunk)

    def merge_hubs(self) -> ir.Module:
        """The hubs are the last rows in use, and there is at least one."""
        self._begin("merge_hubs")
        builder = self.builder
        last_row = self._row_with(builder.sub(self.header["slots"], LONG(1)))

        def merge_hub(row: Value) -> tuple[Value, list[Value]]:
            start, row_stop = self._slots_of(row)

            def merge_strip(strip: Strip, tables: list[TableStrip]) -> None:
                def merge_chunk(first: Value, *state: Value) -> tuple[Value, list[Value]]:
                    stop = self._chunk_stop(first, row_stop)
                    later = [Vector(builder, each) for each in self._load_state(first, strip)]
                    counts = builder.sub(first, start), builder.sub(stop, first)
                    merged = self._merge(state, later, *counts)
                    return builder.icmp_signed("<", stop, row_stop), [stop, *merged]

                initial = [builder.add(start, LONG(CHUNK)), *self._load_state(start, strip)]
                _, *state = repeat(builder, initial, merge_chunk)
                self._finish(tables, self._id("nodes", row), builder.sub(row_stop, start), state)

            self._each_strip(merge_strip)
            # Before row 0 comes row 0 again, which then seems to have no edges.
            is_first = builder.icmp_signed("==", row, LONG(0))
            before = builder.select(is_first, row, builder.sub(row, LONG(1)))
            degree = builder.sub(start, self._id("starts", before))
            return builder.icmp_signed(">=", degree, LONG(2 * CHUNK)), [before]

        repeat(builder, [last_row], merge_hub)
        builder.ret_void()
        return builder.module

    def _begin(self, name: str) -> None:
        """Starts a function, and reads its job."""
        function = ir.Function(
            ir.Module(), ir.FunctionType(ir.VoidType(), [LONG.as_pointer()]), name
        )
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        first_number = len(HEADER) + len(self.tables)
        places = range(first_number + self.kernel.number_count + 2)
        *addresses, self.claimed, self.has_hubs = [
            builder.gep(function.args[0], [LONG(at)]) for at in places
        ]
        words = list(map(builder.load, addresses))

        def items(array: Value) -> Value:
            return load(builder, builder.add(array, LONG(DATA_OFFSET)), LONG)

        self.header = dict(zip(HEADER, words, strict=False))
        for array in ("nodes", "starts", "edges", "others", "scratch"):
            self.header[array] = items(self.header[array])
        self.addresses = list(map(items, words[len(HEADER) : first_number]))
        self.numbers = [builder.bitcast(word, DOUBLE) for word in words[first_number:]]

    def _row_with(self, slot: Value) -> Value:
        builder = self.builder

        def halve(low: Value, high: Value) -> tuple[Value, list[Value]]:
            middle = builder.lshr(builder.add(low, high), LONG(1))
            is_later = builder.icmp_signed("<=", self._id("starts", middle), slot)
            low, high = (
                builder.select(is_later, middle, low),
                builder.select(is_later, high, middle),
            )
            return builder.icmp_signed(">", builder.sub(high, low), LONG(1)), [low, high]

        return repeat(builder, [LONG(0), self.header["rows"]], halve)[0]

    def _first_chunk(self, slot: Value) -> tuple[Value, Value]:
        """The row and the first slot of the first chunk that begins at `slot` or later."""
        builder, row = self.builder, self._row_with(slot)
        start, stop = self._slots_of(row)
        first = builder.add(slot, builder.and_(builder.sub(start, slot), LONG(CHUNK - 1)))
        is_chunk = builder.or_(
            builder.icmp_signed("==", first, start),
            builder.icmp_signed(">=", builder.sub(stop, first), LONG(CHUNK)),
        )
        next_row = builder.add(row, LONG(1))
        return builder.select(is_chunk, row, next_row), builder.select(is_chunk, first, stop)

    def _id(self, array: str, at: Value) -> Value:
        builder, kind = self.builder, COMPUTED[self.kernel.index_dtype]
        ids = builder.inttoptr(self.header[array], kind.as_pointer())
        return builder.sext(builder.load(builder.gep(ids, [at])), LONG)

    def _ahead(self, at: Value, distance: int, count: str) -> Value:
        builder = self.builder
        ahead, last = builder.add(at, LONG(distance)), builder.sub(self.header[count], LONG(1))
        return builder.select(builder.icmp_signed("<", ahead, last), ahead, last)

    def _slots_of(self, row: Value) -> tuple[Value, Value]:
        return self._id("starts", row), self._id("starts", self.builder.add(row, LONG(1)))

    def _chunk_stop(self, first: Value, row_stop: Value) -> Value:
        builder = self.builder
        is_last = builder.icmp_signed("<", builder.sub(row_stop, first), LONG(2 * CHUNK))
        return builder.select(is_last, row_stop, builder.add(first, LONG(CHUNK)))

    def _each_strip(
        self, visit: Callable[[Strip, list[TableStrip]], None], outer: Sequence[Value] = ()
    ) -> None:
        builder, (*sizes, width) = self.builder, self.plan.sizes
        if len(outer) < len(sizes):
            count_to(builder, sizes[len(outer)], lambda at: self._each_strip(visit, [*outer, at]))
            return

        def visit_strip(counter: Value) -> None:
            number = LONG(0)
            for position, size in zip([*outer, counter], [*sizes, self.strip_count], strict=True):
                number = builder.add(builder.mul(number, LONG(size)), position)
            first, repeated = builder.mul(counter, LONG(self.features)), None
            if width % self.features:
                last = LONG(width - self.features)
                moved = builder.select(builder.icmp_signed("<", first, last), first, last)
                first, repeated = moved, builder.trunc(builder.sub(first, moved), INT)
            strip = Strip([*outer, first], number, self.features, self.lanes, repeated)
            arrays = zip(self.tables, self.addresses, self.plan.strides, strict=True)
            visit(strip, [TableStrip(builder, *array, strip) for array in arrays])

        count_to(builder, self.strip_count, visit_strip)

    def _rows_at(self, slot: Value) -> dict[str, Value]:
        """The rows that an edge has to itself, or at its other end, where a table needs them."""
        other_end = "source" if self.kernel.side == "node" else "node"
        places, rows = {table.place for table in self.tables}, {"edge": self._id("edges", slot)}
        return rows | {other_end: self._id("others", slot)} if other_end in places else rows

    def _fold_slots(
        self, tables: list[TableStrip], node: Value, first: Value, stop: Value
    ) -> Sequence[Value]:
        """Writes the maps, and returns the state."""
        builder, kernel = self.builder, self.kernel
        operands = tables[: len(kernel.operands)]
        maps = tables[len(operands) : len(operands) + len(kernel.maps)]

        def take_slot(slot: Value, *state: Value) -> tuple[Value, list[Value]]:
            later_rows = self._rows_at(self._ahead(slot, SLOTS_AHEAD, "slots"))
            for table in tables:
                if table.table.place in later_rows:
                    table.prefetch(later_rows[table.table.place])
            rows = self._rows_at(slot) | {kernel.side: node, "shared": LONG(0)}
            edge = builder.trunc(rows["edge"], COMPUTED[kernel.index_dtype])
            leaves = {
                "operand": [table.read(rows[table.table.place]) for table in operands],
                "number": [Vector.of(builder, number) for number in self.numbers],
                "id": [Vector.of(builder, edge)],
            }
            values = self._run(kernel.read, leaves)
            for table, value in zip(maps, values, strict=False):
                table.add_or_write(rows["edge"], value, self.strip_count > 1)
            later, count = values[len(maps) :], builder.sub(slot, first)
            merged = choose(
                builder,
                builder.icmp_signed("!=", slot, first),
                lambda: self._merge(state, later, count, LONG(1)),
                lambda: [part.spread(self.lanes).value for part in later],
            )
            next_slot = builder.add(slot, LONG(1))
            return builder.icmp_signed("<", next_slot, stop), [next_slot, *merged]

        kinds = [ir.VectorType(COMPUTED[dtype], self.lanes) for dtype in kernel.state_dtypes]
        return repeat(builder, [first, *(kind(ir.Undefined) for kind in kinds)], take_slot)[1:]

    def _merge(
        self, earlier: Sequence[Value], later: Sequence[Vector], count: Value, later_count: Value
    ) -> list[Value]:
        leaves = {
            "earlier": [Vector(self.builder, part) for part in earlier],
            "later": later,
            "count": [Vector.of(self.builder, count)],
            "later_count": [Vector.of(self.builder, later_count)],
        }
        return [part.spread(self.lanes).value for part in self._run(self.kernel.merge, leaves)]

    def _finish(
        self, tables: list[TableStrip], node: Value, degree: Value, state: Sequence[Value]
    ) -> None:
        parts = [Vector(self.builder, part) for part in state]
        leaves = {"earlier": parts, "count": [Vector.of(self.builder, degree)]}
        results = self._run(self.kernel.finish, leaves)
        for table, result in zip(tables[-len(results) :], results, strict=True):
            table.write(node, result)

    def _state_addresses(self, first: Value, strip: Strip) -> list[Value]:
        """No two chunks of hubs begin within the same `CHUNK` slots."""
        builder, addresses = self.builder, []
        chunk = builder.mul(builder.udiv(first, LONG(CHUNK)), LONG(self.chunk_bytes))
        offset = builder.add(chunk, builder.mul(strip.number, LONG(self.state_bytes)))
        for dtype in self.kernel.state_dtypes:
            addresses.append(builder.add(self.header["scratch"], offset))
            offset = builder.add(offset, LONG(self.lanes * ITEM_BYTES[dtype]))
        return addresses

    def _store_state(self, first: Value, strip: Strip, state: Sequence[Value]) -> None:
        for address, part in zip(self._state_addresses(first, strip), state, strict=True):
            store(self.builder, address, part)

    def _load_state(self, first: Value, strip: Strip) -> list[Value]:
        parts = zip(self._state_addresses(first, strip), self.kernel.state_dtypes, strict=True)
        return [
            load(self.builder, address, ir.VectorType(COMPUTED[dtype], self.lanes))
            for address, dtype in parts
        ]

    def _run(self, block: Block, leaves: Mapping[str, Sequence[Vector]]) -> list[Vector]:
        def compute(step: Step, arguments: list[Vector]) -> Vector:
            if step.operation in leaves:
                return leaves[step.operation][int(step.value)]
            if step.operation == "constant":
                return Vector.constant(self.builder, COMPUTED[step.dtype], step.value)
            first, *others = arguments
            if step.operation == "cast":
                return first.cast(COMPUTED[step.dtype])
            name = OPERATIONS[step.operation].llvm
            if name in COMPARISONS:
                return first.compare(name, *others)
            if name.startswith("llvm."):
                return first.intrinsic(name, *others)
            function: Callable[..., Vector] | None = getattr(functions, name, None)
            return function(*arguments) if function else first.instruction(name, *others)

        return block.run(compute)
