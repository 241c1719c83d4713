"""An adapter refuses a library that is older than those it is tested with."""

import importlib
import tomllib
from pathlib import Path

import pytest

from bucketing.arrays.versions import OLDEST

from ..processes import ROOT


def test_the_extras_ask_for_the_same_versions():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    floors = [f"{name}>={major}.{minor}" for name, (major, minor) in OLDEST.items()]
    assert extras["pyg"] + extras["jax"] == floors


@pytest.mark.parametrize(
    ("adapter", "library", "version"),
    [
        ("bucketing.pyg", "torch", "2.4.1+cu121"),
        ("bucketing.pyg", "torch_geometric", "2.3.1"),
        ("bucketing.dgl", "torch", "1.13.0a0+git1234"),
        ("bucketing.reducing.autodiff.torch_operators", "torch", "2.4.1"),
        ("bucketing.reducing.autodiff.jax_binding", "jax", "0.4.38"),
    ],
)
def test_an_older_version_is_named(adapter, library, version, monkeypatch):
    module = importlib.import_module(adapter)
    monkeypatch.setattr(f"{library}.__version__", version)
    with pytest.raises(ImportError, match=f"needs {library} .* or later.*pip install") as caught:
        exec(
            compile(Path(module.__file__).read_text(), adapter, "exec"),
            {"__package__": module.__package__},
        )
    assert version in str(caught.value)
