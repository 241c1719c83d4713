"""Python's syntax trees as graphs."""

import ast

import numpy as np

from ..graph import Graph
from .builder import tree_graph

# A type's number is its place here, and is stored in users' files and models: only ever append.
_TYPE_NAMES = """
    Unknown Module Interactive Expression FunctionType FunctionDef AsyncFunctionDef ClassDef Return
    Delete Assign AugAssign AnnAssign For AsyncFor While If With AsyncWith Match Raise Try TryStar
    Assert Import ImportFrom Global Nonlocal Expr Pass Break Continue BoolOp NamedExpr BinOp UnaryOp
    Lambda IfExp Dict Set ListComp SetComp DictComp GeneratorExp Await Yield YieldFrom Compare Call
    FormattedValue JoinedStr Constant Attribute Subscript Starred Name List Tuple Slice Load Store
    Del And Or Add Sub Mult MatMult Div Mod Pow LShift RShift BitOr BitXor BitAnd FloorDiv Invert
    Not UAdd USub Eq NotEq Lt LtE Gt GtE Is IsNot In NotIn comprehension ExceptHandler arguments arg
    keyword alias withitem match_case MatchValue MatchSingleton MatchSequence MatchMapping
    MatchClass MatchStar MatchAs MatchOr TypeIgnore TypeAlias TypeVar ParamSpec TypeVarTuple
    TemplateStr Interpolation
"""
AST_TYPES = tuple(_TYPE_NAMES.split())
"""The name of each number in a syntax tree's `node_types`, the same under every Python."""
_NUMBERS = {name: number for number, name in enumerate(AST_TYPES)}


def ast_graph(source: str | bytes | ast.AST, *, identifiers: bool = False) -> Graph:
    """The syntax tree in pre-order, with edges from parent to child. Source is parsed, never run.

    `node_types` index `AST_TYPES`, and `names` are those types' names. With `identifiers`, a name
    goes on with the node's own identifier or constant, as in "Name total".

    Raises:
        SyntaxError: if `source` is not valid Python.
        ValueError: if it is nested too deeply to parse, or has over 20 million nodes.

    >>> ast_graph("x + 1").names.tolist()
    ['Module', 'Expr', 'BinOp', 'Name', 'Load', 'Add', 'Constant']
    """
    if not isinstance(source, str | bytes | ast.AST):
        raise TypeError(
            f"expected source code, got {type(source).__name__}: read_graph takes paths"
        )
    if not isinstance(source, ast.AST):
        try:
            source = ast.parse(source)
        except (RecursionError, MemoryError):
            raise ValueError("the source is nested too deeply for Python to parse") from None
    return tree_graph(
        source,
        ast.iter_child_nodes,
        node_type=lambda node: _NUMBERS.get(type(node).__name__, 0),
        name=_describe if identifiers else lambda node: type(node).__name__,
    )


def _describe(node: ast.AST) -> str:
    if isinstance(node, ast.Constant):
        value = node.value
        if isinstance(value, int) and value.bit_length() > 256:  # repr may refuse.
            return f"Constant {hex(value)}"
        return f"Constant {value!r}"
    words = (field for _, field in ast.iter_fields(node) if isinstance(field, str))
    return " ".join([type(node).__name__, *words])


def names_follow_from_types(graph: Graph) -> bool:
    """Then a format that keeps the types loses nothing."""
    types = graph.node_types
    if types is None or types.dtype.kind not in "iu":
        return False
    return np.array_equal(
        np.array(AST_TYPES, object).take(types, mode="clip"), np.asarray(graph.names)
    )
