"""The result's folder. Only the manifest, which is replaced last, makes a result."""

import contextlib
import re
import secrets
from typing import Self

from distributed import Client

from ..files.file_systems import FileSystem
from ..files.sharded.manifest import MANIFEST, Manifest, read_manifest

WORK_FOLDER = re.compile(r"(data|scratch)-[0-9a-f]{12}")


class Output:
    """While entered, it has folders for scratch and data. The data is kept only if committed."""

    def __init__(self, system: FileSystem, folder: str) -> None:
        self.system, self.folder, token = system, folder, secrets.token_hex(6)
        self.data_name = f"data-{token}"
        self.scratch, self.data = f"{folder}/scratch-{token}", f"{folder}/{self.data_name}"

    def __enter__(self) -> Self:
        system, folder = self.system, self.folder
        if system.isfile(folder):
            raise ValueError(
                f"{folder} is a file, but the result is a folder: choose another `out`"
            )
        self.is_new = not system.exists(folder)
        if self._current() is None and not all(map(WORK_FOLDER.fullmatch, self._names())):
            raise ValueError(
                f"{folder} holds other files: give `out` a new folder or an earlier result"
            )
        system.makedirs(f"{self.scratch}/staged", exist_ok=True)
        system.makedirs(self.data, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._remove(self.scratch)
        if self._current() != self.data:
            self._remove(self.data)
            if self.is_new:
                with contextlib.suppress(OSError):
                    self.system.rmdir(self.folder)

    def check_shared(self, client: Client) -> None:
        marker = f"{self.scratch}/staged/marker"
        self.system.pipe_file(marker, b"")
        if not all(client.run(_exists, self.system, marker).values()):
            raise ValueError(f"the workers do not see {self.folder}: put `out` on shared storage")

    def commit(self, manifest: Manifest) -> None:
        self.system.pipe_file(f"{self.scratch}/{MANIFEST}", manifest.to_json())
        replaced = self._current()
        self.system.mv(f"{self.scratch}/{MANIFEST}", f"{self.folder}/{MANIFEST}")
        if replaced:
            self._remove(replaced)

    def notes(self) -> list[str]:
        """Nothing tells a killed run's folders from a running one's, so they are only named."""
        return [
            f"{self.folder}/{name} is another run's: delete it if that was killed"
            for name in self._names()
            if WORK_FOLDER.fullmatch(name) and f"{self.folder}/{name}" != self.data
        ]

    def _names(self) -> list[str]:
        self.system.invalidate_cache()
        paths = self.system.ls(self.folder, detail=False) if self.system.exists(self.folder) else []
        return [name for path in paths if not (name := path.rpartition("/")[2]).startswith(".")]

    def _current(self) -> str | None:
        """The data folder that the manifest names. Another program's manifest is refused."""
        if MANIFEST not in self._names():
            return None
        return f"{self.folder}/{read_manifest(self.system, self.folder).data}"

    def _remove(self, folder: str) -> None:
        """A cancelled task may write for a moment more. Once the folder is gone, it cannot."""
        for _ in range(20):
            with contextlib.suppress(OSError):
                self.system.rm(folder, recursive=True)
            if not self.system.exists(folder):
                return


def _exists(system: FileSystem, path: str) -> bool:
    system.invalidate_cache()
    return bool(system.exists(path))
