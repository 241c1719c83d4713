"""A pass over Numba's IR that puts the replacements into users' functions, and into no others."""

import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from numba import types

from ..capturing import Function
from .replacements import Chooser, NumbaType, Replacements, require_assigned

REWRITTEN = "__bucketing_rewritten__"
"""In the globals of our copy of a user's function: a list of the code that the pass has seen."""
IN_PLACE: dict[Function, Function] = {
    operator.pow: operator.ipow,
    operator.lshift: operator.ilshift,
    operator.rshift: operator.irshift,
    operator.mod: operator.imod,
    operator.floordiv: operator.ifloordiv,
}


class Compiler(NamedTuple):
    """The parts of Numba, or numba-cuda's copies of them."""

    ir: ModuleType
    errors: ModuleType
    rewrites: ModuleType
    overload: Callable[..., Callable[[Chooser], object]]


class Stub:
    """What a rewritten function calls in place of `original`."""

    def __init__(self, compiler: Compiler, original: Function, choose: Chooser) -> None:
        self.original = original
        compiler.overload(self, prefer_literal=True)(choose)

    def __call__(self, *operands: object) -> object:
        return self.original(*operands)


def mark(function: Function) -> Function:
    """Ask for the pass. The function must have its own copy of its globals."""
    function.__globals__[REWRITTEN] = []
    return function


def register(compiler: Compiler, replacements: Replacements) -> None:
    stubs = {key: Stub(compiler, key[0], choose) for key, choose in replacements.items()}
    for (plain, count), choose in replacements.items():
        if (in_place := IN_PLACE.get(plain)) is not None:
            stubs[in_place, count] = Stub(compiler, in_place, _unless_array(in_place, choose))
    assigned = Stub(compiler, bool, require_assigned)

    class Replace(compiler.rewrites.Rewrite):  # type: ignore[misc, name-defined]
        def __init__(self, state: Any) -> None:
            function, self.blocks = state.func_ir.func_id.func, {}
            if REWRITTEN in function.__globals__:
                function.__globals__[REWRITTEN].append(function.__code__)
                self.blocks = _Rewriter(compiler, state.func_ir, stubs, assigned).new_blocks()

        def match(self, _function: object, block: object, *_types: object) -> bool:
            self.block = self.blocks.pop(id(block), None)
            return self.block is not None

        def apply(self) -> object:
            return self.block

    compiler.rewrites.register_rewrite("before-inference")(Replace)


def _unless_array(in_place: Function, choose: Chooser) -> Chooser:
    @functools.wraps(choose)
    def choose_in_place(one: NumbaType, other: NumbaType) -> Function:
        if isinstance(one, types.Array):
            return lambda one, other: in_place(one, other)
        return choose(one, other)

    return choose_in_place


class _Rewriter:
    def __init__(
        self,
        compiler: Compiler,
        function: Any,
        stubs: dict[tuple[Function, int], Stub],
        assigned: Stub,
    ) -> None:
        self.ir, self.errors, self.function = compiler.ir, compiler.errors, function
        self.stubs, self.assigned = stubs, assigned

    def new_blocks(self) -> dict[int, Any]:
        """By the id of the block that each replaces."""
        entry = self.function.blocks[min(self.function.blocks)]
        flags = {
            name: entry.scope.redefine("$is_assigned", entry.loc)
            for name in self.maybe_unassigned()
        }
        blocks = {}
        for old in self.function.blocks.values():
            self.block = blocks[id(old)] = self.ir.Block(old.scope, old.loc)
            for flag in flags.values() if old is entry else ():
                self.assign(flag, self.ir.Const(False, old.loc))
            for statement in old.body:
                for name in self.names_read(statement) & flags.keys():
                    check = self.call(self.assigned, [flags[name]], statement.loc)
                    self.assign(old.scope.make_temp(statement.loc), check)
                if not isinstance(statement, self.ir.Assign):
                    self.block.append(statement)
                    continue
                self.assign(statement.target, self.replaced(statement.value))
                if statement.target.name in flags:
                    self.assign(flags[statement.target.name], self.ir.Const(True, statement.loc))
        return blocks

    def assign(self, target: Any, value: Any) -> None:
        self.block.append(self.ir.Assign(value, target, value.loc))

    def call(self, stub: Stub, operands: list[Any], place: Any) -> Any:
        callee = self.block.scope.make_temp(place)
        self.assign(callee, self.ir.Global(stub.original.__name__, stub, place))
        return self.ir.Expr.call(callee, operands, (), place)

    def replaced(self, value: Any) -> Any:
        kind = value.op if isinstance(value, self.ir.Expr) else None
        if kind in ("binop", "inplace_binop"):
            operation, operands = value.fn, [value.lhs, value.rhs]
        elif kind == "call" and not value.kws and value.vararg is None:
            try:
                operation, operands = self.function.infer_constant(value.func), value.args
            except self.errors.ConstantInferenceError:
                return value
        else:
            return value
        stub = self.stubs.get((operation, len(operands)))
        return value if stub is None else self.call(stub, operands, value.loc)

    def names_read(self, statement: Any) -> set[str]:
        if isinstance(statement, self.ir.Assign):
            statement = statement.value
        if isinstance(statement, self.ir.Var):
            return {statement.name}
        return {variable.name for variable in getattr(statement, "list_vars", list)()}

    def maybe_unassigned(self) -> list[str]:
        """The user's variables that some path from the entry reads before it assigns them."""
        blocks, found = self.function.blocks, set()
        assigned_before: dict[int, set[str]] = {min(blocks): set()}
        waiting = [min(blocks)]
        for label in waiting:
            assigned = set(assigned_before[label])
            for statement in blocks[label].body:
                found |= self.names_read(statement) - assigned
                if isinstance(statement, self.ir.Assign):
                    assigned.add(statement.target.name)
            for following in blocks[label].terminator.get_targets():
                common = assigned & assigned_before.get(following, assigned)
                if common != assigned_before.get(following):
                    assigned_before[following] = common
                    waiting.append(following)
        return sorted(name for name in found if not name.startswith("$"))
