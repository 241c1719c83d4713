import pytest

from bucketing import GraphBuilder


@pytest.fixture
def control_flow():
    builder = GraphBuilder()
    nodes = {name: builder.add_node(name=name) for name in ["entry", *"1234567", "exit"]}
    for edge in ("entry 1", "1 2", "2 3 T", "2 4 F", "3 6", "4 6", "6 7", "5 7", "7 exit"):
        src, dst, *label = edge.split()
        builder.add_edge(nodes[src], nodes[dst], "".join(label))
    return builder
