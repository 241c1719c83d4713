"""Reduce one kernel's PTX to a listing of the simple instructions in instructions.h.

Calls are inlined, each name becomes a number, and a modifier that changes a value becomes an
instruction of its own. An opcode that is not rewritten passes through, for the table to refuse.
"""

import functools
import itertools
import re
from collections import ChainMap

from .ptx import Module, PtxError, parse_number, parse_variable, split_operands

# warp.h has the same orders, and the same slots.
SPACES = ("generic", "global", "shared", "local", "param", "const")
SPECIAL_REGISTERS = ("%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid")
VARIABLE_SLOT = 2**20
NO_GUARD = 2**31 - 1

# They choose the usual rounding, a cheaper way to the result, or how caches treat an access.
NEUTRAL_MODIFIERS = {"rn", "approx", "full", "uni", "nc", "volatile"}
DIRECTED_ROUNDINGS = {"rz", "rm", "rp"}
INTEGER_ROUNDINGS = {"rni", "rzi", "rmi", "rpi"}
OTHER_WIDTH = {"f32": " 0d", "f64": " 0f"}  # How the other type's literals begin.
INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?(\S+)\s*(.*);", re.DOTALL)
REGISTER_DECLARATION = re.compile(r"\.reg\s*\.\w+\s+(.*);", re.DOTALL)

parse_module = functools.lru_cache(maxsize=8)(Module)


def lower(ptx, name):
    module = parse_module(ptx)
    if name not in module.functions:
        raise PtxError(f"there is no kernel {name}")
    return Lowering(module).listing(module.functions[name])


class Label:
    position = None

    def __str__(self):
        return str(self.position)


class Frame:
    """The names of one inlined function. An operand is a register, or a constant if negative."""

    def __init__(self, names, end):
        self.names, self.end = ChainMap(names), end
        self.labels, self.register_families = {}, set()

    def label(self, name):
        return self.labels.setdefault(name, Label())


@functools.cache
def split_opcode(opcode):
    name, *modifiers = re.sub(r"\.b(\d+)\b", r".u\1", opcode).split(".")
    return name, tuple(word for word in modifiers if word not in NEUTRAL_MODIFIERS)


class Lowering:
    def __init__(self, module):
        self.module = module
        self.code, self.variables, self.constants = [], [], {}
        self.registers = itertools.count(len(SPECIAL_REGISTERS))
        self.global_names = {name: number for number, name in enumerate(SPECIAL_REGISTERS)}
        self.scratch = [next(self.registers) for _ in range(4)]
        self.negated_guard, self.guard = next(self.registers), NO_GUARD
        self.carry, self.frame = next(self.registers), None

    def listing(self, kernel):
        self.inline(kernel, {item.name: self.place(item) for item in kernel.parameters})
        self.emit("exit")
        lines = [("limits", next(self.registers), kernel.max_threads)]
        lines += [("constant", bits) for bits in self.constants]
        return "\n".join(" ".join(map(str, line)) for line in lines + self.variables + self.code)

    def emit(self, opcode, *operands):
        self.code.append((opcode, self.guard, *operands))

    def constant(self, bits):
        return ~self.constants.setdefault(bits, len(self.constants))

    def place(self, variable):
        """Gives the variable a slot, and returns its address."""
        address = (len(self.variables) + 1) * VARIABLE_SLOT + VARIABLE_SLOT // 2
        space = SPACES.index(variable.space)
        self.variables.append(("variable", space, address, variable.size, *variable.initial))
        return self.constant(address)

    def operand(self, text):
        for scope in self.frame.names.maps:
            if text in scope:
                return scope[text]
        if text.rstrip("0123456789") in self.frame.register_families:
            return self.frame.names.maps[-1].setdefault(text, next(self.registers))
        if text in self.module.variables and text not in self.global_names:
            self.global_names[text] = self.place(self.module.variables[text])
        if text in self.global_names:
            return self.global_names[text]
        return self.scratch[0] if text == "_" else self.constant(parse_number(text))

    def operands(self, *texts):
        """Vectors are spread out."""
        return [self.operand(item) for text in texts for item in re.findall(r"[^\s,{}|]+", text)]

    def inline(self, function, arguments):
        caller, self.frame = self.frame, Frame(arguments, Label())
        for statement in function.statements():
            self.guard = NO_GUARD
            self.lower_statement(statement)
        self.guard = NO_GUARD
        self.mark(self.frame.end)
        for name, label in self.frame.labels.items():
            if label.position is None:
                raise PtxError(f"unknown label {name}")
        self.frame = caller

    def mark(self, label):
        """Lanes arrive by a branch even from just above, which lets the others catch up."""
        if label.position is not None:
            raise PtxError("a label is defined twice")
        self.emit("bra", label)
        label.position = len(self.code)

    def lower_statement(self, statement):
        if statement == "{":
            self.frame.names = self.frame.names.new_child()
        elif statement == "}":
            self.frame.names = self.frame.names.parents
        elif statement.endswith(":"):
            self.mark(self.frame.label(statement[:-1]))
        elif statement.startswith("."):
            self.declare(statement)
        else:
            negation, guard, opcode, operands = INSTRUCTION.fullmatch(statement).groups()
            if negation:
                self.emit("not.pred", self.negated_guard, self.operand(guard))
            if guard:
                self.guard = self.negated_guard if negation else self.operand(guard)
            name, modifiers = split_opcode(opcode)
            if OTHER_WIDTH.get(opcode[-3:], ";") in f" {operands}":
                raise PtxError(f"unknown operand: a float of another width in {statement}")
            usual = Lowering.with_carry if "cc" in modifiers else Lowering.arithmetic
            LOWERINGS.get(name, usual)(self, name, modifiers, split_operands(operands))

    def declare(self, statement):
        if registers := REGISTER_DECLARATION.fullmatch(statement):
            for name in split_operands(registers[1]):
                if name.endswith(">"):
                    if (family := name.partition("<")[0]) in self.frame.register_families:
                        raise PtxError(f"unknown declaration: a second {name}")
                    self.frame.register_families.add(family)
                else:
                    self.frame.names[name] = next(self.registers)
        elif not statement.startswith(".pragma"):
            variable = parse_variable(statement[:-1])
            if variable.space == "param":  # Each thread has its own arguments for a call.
                variable = variable._replace(space="local")
            self.frame.names[variable.name] = self.place(variable)

    def arithmetic(self, name, modifiers, texts):
        operands = self.operands(*texts)
        types = [word for word in modifiers if re.fullmatch(r"[usf]\d+", word)]
        if not any(word.startswith("f") for word in types):
            self.emit(".".join([name, *modifiers]), *operands)
            return
        result, *sources = operands
        result_type, source_type = "pred" if name == "setp" else types[0], types[-1]
        flushed = () if "ftz" not in modifiers else ("f32",) if name == "cvt" else ("f32", "f64")
        before = ["ftz"] * (source_type in flushed) + list(
            INTEGER_ROUNDINGS.intersection(modifiers)
        )
        after = ["ftz"] * (result_type in flushed) + ["sat"] * ("sat" in modifiers)
        rounding = DIRECTED_ROUNDINGS.intersection(modifiers)
        for step in before:
            for source, changed in zip(sources, self.scratch, strict=False):
                self.emit(f"{step}.{source_type}", changed, source)
            sources = self.scratch[: len(sources)]
        handled = {"ftz", "sat", *INTEGER_ROUNDINGS, *DIRECTED_ROUNDINGS}
        for mode in rounding:
            self.emit(f"rounding.{mode}")
        self.emit(".".join([name, *(m for m in modifiers if m not in handled)]), result, *sources)
        if rounding:
            self.emit("rounding.rn")
        for step in after:
            self.emit(f"{step}.{result_type}", result, result)

    def with_carry(self, name, modifiers, texts):
        """A name that ends in c takes the carry, and the modifier .cc leaves one."""
        result, *sources = self.operands(*texts)
        *words, kind = (word for word in modifiers if word != "cc")
        product, carry_out = self.scratch[:2]
        if name.startswith("mad"):
            self.emit(".".join(["mul", *words, kind]), product, *sources[:2])
            sources, words = [product, sources[2]], []
        sources.append(self.carry if name.endswith("c") else self.constant(0))
        opcode = ".".join(["subc" if name.startswith("sub") else "addc", *words, "u" + kind[1:]])
        self.emit(f"carry.{opcode}", carry_out, *sources)
        self.emit(opcode, result, *sources)
        if "cc" in modifiers:
            self.emit("mov.pred", self.carry, carry_out)

    def move(self, name, modifiers, texts):
        """It can also pack a vector into a register, or unpack one."""
        results, sources = map(self.operands, texts)
        parts = max(len(results), len(sources))
        if parts == 1:
            self.emit(".".join([name, *modifiers]), *results, *sources)
            return
        width, whole = int(modifiers[0][1:]) // parts, self.scratch[1]
        self.emit("mov.u64", whole, sources[0])
        for part in range(parts):
            field = self.constant(part * width), self.constant(width)
            if len(results) > 1:
                self.emit("bfe.u64", results[part], whole, *field)
            else:
                self.emit("bfi.u64", whole, sources[part], whole, *field)
        if len(results) == 1:
            self.emit("mov.u64", *results, whole)

    def convert_address(self, _name, modifiers, texts):
        """An address is the same in its own state space and in the generic one."""
        self.emit(f"mov.{modifiers[-1]}", *self.operands(*texts))

    def access(self, name, modifiers, texts):
        (address,) = (text for text in texts if text.startswith("["))
        base, _, offset = address.strip("[]").partition("+")
        space = next((word for word in modifiers if word in SPACES), "generic")
        words = [word for word in modifiers if word != space]
        if name != "atom":
            words[-1] = words[-1].replace("f", "u")
        if space == "param":  # A kernel's parameter, or a call's.
            space = "generic"
        where = self.constant(SPACES.index(space)), *self.operands(base, offset or "0")
        values = self.operands(*(text for text in texts if text != address))
        self.emit(".".join([name, *words]), *where, *values)

    def shuffle(self, name, modifiers, texts):
        result, *rest = texts
        self.arithmetic(name, modifiers, [result if "|" in result else f"{result}|_", *rest])

    def block_barrier(self, name, modifiers, texts):
        if modifiers == ("sync",) and texts != ["0"]:
            raise PtxError("unknown instruction: a named barrier")
        self.arithmetic(name, modifiers, texts)

    def branch(self, name, modifiers, texts):
        self.emit(".".join([name, *modifiers]), *map(self.frame.label, texts))

    def leave(self, _name, _modifiers, _texts):
        self.emit("bra", self.frame.end)

    def call(self, _name, _modifiers, texts):
        (callee,) = (text for text in texts if not text.startswith("("))
        passed = self.operands(*(text.strip("()") for text in texts if text != callee))
        if callee == "__assertfail":
            message, generic, no_offset = self.scratch[0], self.constant(0), self.constant(0)
            self.emit("ld.u64", generic, passed[0], no_offset, message)
            self.emit("assertfail", message)
        elif callee in self.module.functions and self.guard == NO_GUARD:
            function = self.module.functions[callee]
            names = [variable.name for variable in function.results + function.parameters]
            self.inline(function, dict(zip(names, passed, strict=True)))
        else:
            raise PtxError(f"unknown instruction: this call of {callee}")


LOWERINGS = {
    "mov": Lowering.move,
    "addc": Lowering.with_carry,
    "subc": Lowering.with_carry,
    "madc": Lowering.with_carry,
    "cvta": Lowering.convert_address,
    "ld": Lowering.access,
    "st": Lowering.access,
    "atom": Lowering.access,
    "shfl": Lowering.shuffle,
    "bar": Lowering.block_barrier,
    "bra": Lowering.branch,
    "ret": Lowering.leave,
    "call": Lowering.call,
}
