"""The C++ of one kernel's leaves, as loops.cuh describes them. It holds no size and no stride."""

import functools
import struct
from collections.abc import Iterator, Mapping, Sequence

from ...formulas.expression import Block, Expression, Step, linearize
from ...formulas.kernel import WEAK, Kernel, Table
from ...formulas.operations import OPERATIONS
from ...formulas.plan import ITEM_BYTES
from ...formulas.program import PROGRAMS_KEPT
from ..programs import CPP_TYPES, Program, Tuning

FILES = (
    "floats.cuh",
    "layout.cuh",
    *(f"generated/{name}.cuh" for name in ("folding", "tables", "loops")),
)
TYPES = CPP_TYPES | {WEAK: "double"}
RUN = 8
"""How many consecutive slots of a map the same lanes take."""
COUNTS = {"count": "earlier.count", "later_count": "later.count"}
EDGE_ARGUMENTS = "const FormulaJob& job, Rows rows, Position position"
ROW_ARGUMENTS = "const FormulaJob& job, u64 row, Position position"


@functools.lru_cache(PROGRAMS_KEPT)
def formula_program(kernel: Kernel, width: int, tuning: Tuning) -> Program:
    """Its kernels are `fold` and `merge_hubs` if it has folds, and `map_0`, `map_1` and so on."""
    lines = list(_folds(kernel, width)) if kernel.folds else []
    for number in range(len(kernel.maps)):
        lines += _map(kernel, number)
    defines: dict[str, int | str] = {
        "INDEX": TYPES[kernel.index_dtype],
        "WIDTH": width,
        "AXES": kernel.axes,
        "TABLES": len(kernel.operands) + len(kernel.maps) + len(kernel.folds),
        "NUMBERS": kernel.number_count,
        "RUN": RUN,
    }
    return Program(FILES, tuning.reducer_threads, tuple(defines.items()), "\n".join([*lines, ""]))


def state_bytes(kernel: Kernel, width: int) -> int:
    """No less than the size of a `State`."""
    parts = len(kernel.state_dtypes) + _counts_messages(kernel)
    return parts * width * max(ITEM_BYTES[dtype] for dtype in kernel.state_dtypes)


def _counts_messages(kernel: Kernel) -> bool:
    return any(step.operation in COUNTS for step in kernel.merge.steps)


def _folds(kernel: Kernel, width: int) -> Iterator[str]:
    parts = [f"part{at}" for at in range(len(kernel.state_dtypes))]
    targets, counts = [f"state.{part}.at[at]" for part in parts], _counts_messages(kernel)
    yield "struct State {"
    for part, dtype in zip(parts, kernel.state_dtypes, strict=True):
        yield f"  Pack<{TYPES[dtype]}> {part};"
    yield "  u32 count;\n};" if counts else "};"
    yield f"static_assert(sizeof(State) <= {state_bytes(kernel, width)});"

    yield "DEVICE State merge(const State& earlier, const State& later) {\n  State state;"
    if counts:
        yield "  state.count = earlier.count + later.count;"
    leaves = {name: name + ".part{}.at[at]" for name in ("earlier", "later")}
    yield from _for_each_feature(kernel.merge, leaves | COUNTS, targets)
    yield "  return state;\n}"

    begin = _needed_for(kernel.read, kernel.read.results[len(kernel.maps) :])
    yield "struct Folds {\n  typedef ::State State;"
    yield f"  static constexpr u32 BATCH = {_batch(kernel, begin)};"
    yield f"  DEVICE static State begin({EDGE_ARGUMENTS}) {{\n  State state;"
    if counts:
        yield "  state.count = 1;"
    yield from _read_edge(kernel, begin, targets)
    yield "  return state;\n  }"

    tables = list(enumerate(kernel.folds, len(kernel.operands) + len(kernel.maps)))
    yield f"  DEVICE static void finish({ROW_ARGUMENTS}, u32 degree, const State& earlier) {{"
    for (at, _), result in zip(tables, kernel.finish.results, strict=True):
        yield f"  Pack<{TYPES[kernel.finish.steps[result].dtype]}> result{at};"
    results = [f"result{at}.at[at]" for at, _ in tables]
    yield from _for_each_feature(kernel.finish, leaves | {"count": "degree"}, results)
    for at, table in tables:
        yield f"  store_pack<{TYPES[table.dtype]}>(job, {at}, row, position, result{at});"
    yield f"  }}\n  DEVICE static void fill({ROW_ARGUMENTS}) {{"
    yield "  Pack<double> fill;\n  EACH(at, WIDTH) fill.at[at] = job.fill;"
    for at, table in tables:
        value = "fill" if "float" in table.dtype else "Pack<Index>{}"
        yield f"  store_pack<{TYPES[table.dtype]}>(job, {at}, row, position, {value});"
    yield "  }\n};"
    blocks = 2 if len(parts) <= 8 and len(begin.steps) <= 100 else 1
    yield f"KERNEL({blocks}) fold(FormulaJob job, FoldPass pass) {{"
    yield "  fold_edges<Folds>(job, pass);\n}"
    yield "KERNEL(1) merge_hubs(FormulaJob job, FoldPass pass) { merge_pieces<Folds>(job, pass); }"


def _batch(kernel: Kernel, begin: Block) -> int:
    """How many edges' loads are in flight at once, as far as the registers go."""
    tables = [kernel.operands[at] for at in _operands_of(begin)]
    loads = sum(
        each.spacing != "none" and each.place not in (kernel.side, "shared") for each in tables
    )
    return 1 if loads > 4 or len(begin.steps) > 40 else 2 if loads > 2 else 4


def _map(kernel: Kernel, number: int) -> Iterator[str]:
    table, block = kernel.maps[number], _needed_for(kernel.read, [kernel.read.results[number]])
    reads_walked = any(kernel.operands[at].place == kernel.side for at in _operands_of(block))
    yield f"struct Map{number} {{"
    yield f"  typedef {TYPES[block.steps[block.results[0]].dtype]} Real;"
    yield f"  typedef {TYPES[table.dtype]} Stored;"
    yield f"  static constexpr u32 TABLE = {len(kernel.operands) + number};"
    yield f"  static constexpr u32 SUMMED_AXES = {sum(1 << axis for axis in table.summed_axes)};"
    yield f"  static constexpr bool READS_WALKED = {int(reads_walked)};"
    yield f"  DEVICE static Pack<Real> value({EDGE_ARGUMENTS}) {{\n  Pack<Real> result;"
    yield from _read_edge(kernel, block, ["result.at[at]"])
    yield "  return result;\n  }\n};"
    body = f"map_edges<Map{number}>(job, pass);"
    yield f"KERNEL(1) map_{number}(FormulaJob job, MapPass pass) {{ {body} }}"


def _needed_for(block: Block, results: Sequence[int]) -> Block:
    def rebuild(step: Step, arguments: list[Expression]) -> Expression:
        return Expression(step.operation, arguments, step.value, step.dtype)

    return linearize(Block(block.steps, tuple(results)).run(rebuild))


def _operands_of(block: Block) -> list[int]:
    return [int(step.value) for step in block.steps if step.operation == "operand"]


def _read_edge(kernel: Kernel, block: Block, targets: Sequence[str]) -> Iterator[str]:
    def row_of(table: Table) -> str:
        return {kernel.side: "rows.walked", "edge": "rows.edge", "shared": "0"}.get(
            table.place, "rows.other"
        )

    for at in _operands_of(block):
        table = kernel.operands[at]
        load = f"load_pack<{TYPES[table.dtype]}, {table.spacing.upper()}>"
        yield f"  auto operand{at} = {load}(job, {at}, {row_of(table)}, position);"
    leaves = {"operand": "operand{}.at[at]", "number": "job.numbers[{}]", "id": "rows.edge"}
    yield from _for_each_feature(block, leaves, targets)


def _for_each_feature(
    block: Block, leaves: Mapping[str, str], targets: Sequence[str]
) -> Iterator[str]:
    yield "  EACH(at, WIDTH) {"
    for position, step in enumerate(block.steps):
        arguments = [f"step{at}" for at in step.arguments]
        if step.operation in leaves:
            value = leaves[step.operation].format(int(step.value))
        elif step.operation == "constant":  # By its bits, since C++ has no literal for NaN.
            (bits,) = struct.unpack("<Q", struct.pack("<d", step.value))
            value = f"__longlong_as_double({bits:#x}ull)"
        else:
            spelling = "{}" if step.operation == "cast" else OPERATIONS[step.operation].cuda
            value = spelling.format(*arguments)
        yield f"    {TYPES[step.dtype]} step{position} = {value};"
    for target, result in zip(targets, block.results, strict=True):
        yield f"    {target} = step{result};"
    yield "  }"
