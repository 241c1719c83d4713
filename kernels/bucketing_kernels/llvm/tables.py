"""Reading and writing one *strip* of a table: consecutive features, one for each lane."""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from ..formulas.kernel import WEAK, Table
from ..formulas.plan import ITEM_BYTES
from .vectors import (
    BIT,
    BYTE,
    DOUBLE,
    FLOAT,
    HALF,
    INT,
    LONG,
    SHORT,
    Builder,
    Type,
    Value,
    Vector,
    call,
    where,
)

CACHE_LINE_BYTES = 64
COMPUTED: dict[str, Type] = {
    "bool": BIT,
    "float32": FLOAT,
    "float64": DOUBLE,
    WEAK: DOUBLE,
    "int32": INT,
    "int64": LONG,
}
STORED: dict[str, Type] = COMPUTED | {"bool": BYTE, "float16": HALF, "bfloat16": SHORT}


class Strip(NamedTuple):
    position: Sequence[Value]
    """Along each axis of a message."""
    number: Value
    """Among all strips of a message."""
    features: int
    lanes: int
    repeated: Value | None
    """How many of its features the strip before has had, since the last one reaches back."""


def load(builder: Builder, address: Value, kind: Type) -> Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def store(builder: Builder, address: Value, value: Value) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


class TableStrip:
    """One strip of every row of a table."""

    def __init__(
        self, builder: Builder, table: Table, address: Value, strides: Sequence[int], strip: Strip
    ) -> None:
        self.builder, self.table, self.strides, self.strip = builder, table, strides, strip
        self.features = 1 if table.spacing == "none" else strip.features
        for position, stride in zip(strip.position, strides[1:], strict=True):
            address = builder.add(address, builder.mul(position, LONG(stride)))
        self.start = address

    def _address(self, row: Value, offset: int = 0) -> Value:
        builder = self.builder
        in_row = builder.add(self.start, builder.mul(row, LONG(self.strides[0])))
        return builder.add(in_row, LONG(offset)) if offset else in_row

    def prefetch(self, row: Value) -> None:
        """Into the second level of cache, which can wait for more lines at once than the first."""
        last = (self.features - 1) * self.strides[-1]
        step = max(CACHE_LINE_BYTES, abs(self.strides[-1]))
        for offset in (*range(min(last, 0), max(last, 0), step), max(last, 0)):
            address = self.builder.inttoptr(self._address(row, offset), BYTE.as_pointer())
            for_reading, into_level_two, of_data = INT(0), INT(2), INT(1)
            settings = (for_reading, into_level_two, of_data)
            call(self.builder, "llvm.prefetch.p0i8", ir.VoidType(), address, *settings)

    def read(self, row: Value) -> Vector:
        """It touches nothing beyond the strip."""
        builder, dtype = self.builder, self.table.dtype
        kind = ir.VectorType(STORED[dtype], self.features)
        if self.strides[-1] == ITEM_BYTES[dtype] or self.features == 1:
            stored = load(builder, self._address(row), kind)
        else:
            stored = kind(ir.Undefined)
            for lane in range(self.features):
                item = load(builder, self._address(row, lane * self.strides[-1]), kind.element)
                stored = builder.insert_element(stored, item, INT(lane))
        vector = Vector(builder, stored)
        if 1 < self.features < self.strip.lanes:
            vector = vector.pick(range(self.strip.lanes))
        if dtype == "bfloat16":
            return (vector.convert("zext", INT) << 16).convert("bitcast", FLOAT)
        return vector.cast(COMPUTED.get(dtype, FLOAT))

    def write(self, row: Value, vector: Vector) -> None:
        dtype = self.table.dtype
        if dtype == "bfloat16":  # To the nearest, and on a tie to the even one.
            bits = vector.cast(FLOAT).bits()
            rounded = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
            vector = where(vector.equals(vector), rounded, 0x7FC0).convert("trunc", SHORT)
        else:
            vector = vector.cast(STORED[dtype])
        if vector.lanes == 1:
            vector = vector.spread(self.features)
        elif vector.lanes > self.features:
            vector = vector.pick(range(self.features))
        store(self.builder, self._address(row), vector.value)

    def add_or_write(self, row: Value, vector: Vector, has_strips: bool) -> None:
        """For an output that may add up some axes. Its first part is written, the others added."""
        builder, strip, sums_features = self.builder, self.strip, self.table.spacing == "none"
        is_split = len(self.table.summed_axes) > sums_features or (sums_features and has_strips)
        part = vector
        if is_split or sums_features:
            numbers = Vector.constant(builder, INT, *range(strip.lanes))
            part = part.spread(strip.lanes)
            if strip.features < strip.lanes:
                part = where(numbers < strip.features, part, 0)
            if strip.repeated is not None:
                part = where(numbers < Vector.of(builder, strip.repeated), 0, part)
        if sums_features:
            vector = part = part.total()
        if is_split:
            is_first = BIT(1)
            for position, stride in zip(strip.position, self.strides[1:], strict=True):
                if stride == 0:
                    is_first = builder.and_(is_first, builder.icmp_signed("==", position, LONG(0)))
            vector = where(Vector.of(builder, is_first), vector, self.read(row) + part)
        self.write(row, vector)
