import pytest


@pytest.fixture
def graph(random):
    """Sources and destinations among 30 nodes, with a hub, and with nodes 0 and 29 isolated."""
    dst = 1 + (28 * random.random(120) ** 3).astype(int)
    return random.integers(30, size=120), dst
