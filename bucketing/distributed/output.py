"""The result's folder. Only the manifest, which is replaced last, makes a result."""

import contextlib
import json
import re
import secrets
from collections.abc import Iterator
from typing import Any

from ..files.sharded import FORMAT_VERSION, MANIFEST, read_manifest
from .tasks import Context

OWN_NAMES = re.compile(rf"(data|scratch)-[0-9a-f]{{12}}|{re.escape(MANIFEST)}")


def check_folder(system: Any, folder: str) -> None:
    if system.isfile(folder):
        raise ValueError(f"{folder} is a file, but the result is a folder: choose another --out")
    names = (
        [name.rpartition("/")[2] for name in system.ls(folder, detail=False)]
        if system.exists(folder)
        else []
    )
    if MANIFEST in names:
        read_manifest(system, folder)  # Refuses another program's.
    elif not all(map(OWN_NAMES.fullmatch, names)):
        raise ValueError(
            f"{folder} holds other files: give --out a new folder or an earlier result"
        )


@contextlib.contextmanager
def working_folders(system: Any, folder: str) -> Iterator[tuple[str, str]]:
    """Folders for scratch and for data. Only the data that the manifest names is kept."""
    token, is_new = secrets.token_hex(6), not system.exists(folder)
    scratch, data = f"{folder}/scratch-{token}", f"{folder}/data-{token}"

    def current() -> str | None:
        has_result = system.exists(f"{folder}/{MANIFEST}")
        return str(read_manifest(system, folder).get("data")) if has_result else None

    earlier = current()
    try:
        system.makedirs(f"{scratch}/staged", exist_ok=True)
        system.makedirs(data, exist_ok=True)
        yield scratch, data
    finally:
        is_done = current() == f"data-{token}"
        _remove(system, scratch)
        if not is_done:
            _remove(system, data)
            if is_new:
                with contextlib.suppress(OSError):
                    system.rmdir(folder)
        elif earlier is not None and OWN_NAMES.fullmatch(earlier):
            _remove(system, f"{folder}/{earlier}")


def _remove(system: Any, folder: str) -> None:
    """A cancelled task may write for a moment more. Once the folder is gone, it cannot."""
    for _ in range(20):
        with contextlib.suppress(OSError):
            system.rm(folder, recursive=True)
        if not system.exists(folder):
            return


def commit(context: Context, folder: str, facts: dict[str, Any]) -> None:
    manifest = {
        "format_version": FORMAT_VERSION,
        "job": context.job,
        "data": context.data.rpartition("/")[2],
    }
    context.system.pipe_file(f"{context.scratch}/{MANIFEST}", json.dumps(manifest | facts).encode())
    context.system.mv(f"{context.scratch}/{MANIFEST}", f"{folder}/{MANIFEST}")
