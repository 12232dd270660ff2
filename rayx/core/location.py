"""A folder on this machine or behind a URI, with the few operations that rayx needs."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rayx.core.credentials import without_credentials
from rayx.core.errors import InputError, describe

_with_credentials: dict[str, str] = {}
"""Each URI as it was given, so that this process can open the bare one that a summary names."""


@dataclass(frozen=True)
class Location:
    """A file or folder. Local paths bypass pyarrow, which is slower to import and to call."""

    path: str
    filesystem: Any = None

    @classmethod
    def of(cls, where: "str | Path | Location") -> "Location":
        if isinstance(where, Location):
            return where
        if "://" not in str(where):
            return cls(str(Path(where).expanduser().absolute()))
        from pyarrow import fs

        uri = _with_credentials.get(str(where), str(where))
        if (bare := without_credentials(uri)) != uri:
            _with_credentials[bare] = uri
        if uri.startswith("s3://") and "allow_delayed_open" in (fs.S3FileSystem.__doc__ or ""):
            # A small file then takes one request, not three.
            uri += f"{'&' if '?' in uri else '?'}allow_delayed_open=true"
        try:
            filesystem, path = fs.FileSystem.from_uri(uri)
        except (ValueError, OSError) as error:
            raise InputError(f"{where} cannot be opened ({describe(error)}).") from None
        local = isinstance(filesystem, fs.LocalFileSystem)
        return cls(path.rstrip("/"), None if local else filesystem)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.path}/{name}", self.filesystem)

    def __str__(self) -> str:
        return f"{self.filesystem.type_name}://{self.path}" if self.filesystem else self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.path.rpartition("/")[0], self.filesystem)

    def is_file(self) -> bool:
        if self.filesystem:
            return bool(self.filesystem.get_file_info(self.path).is_file)
        return Path(self.path).is_file()

    def is_dir(self) -> bool:
        if self.filesystem:
            return bool(self.filesystem.get_file_info(self.path).type.name == "Directory")
        return Path(self.path).is_dir()

    def entries(self) -> tuple[list[str], list[str]]:
        """The names of its folders and of its files, sorted. None if it does not exist."""
        if self.filesystem:
            from pyarrow import fs

            infos = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
            found = [(info.base_name, not info.is_file) for info in infos]
        else:
            try:
                with os.scandir(self.path) as scan:
                    found = [(entry.name, entry.is_dir()) for entry in scan]
            except (FileNotFoundError, NotADirectoryError):
                found = []
        found.sort()
        return [n for n, is_dir in found if is_dir], [n for n, is_dir in found if not is_dir]

    def open(self) -> IO[bytes]:
        if self.filesystem:
            return self.filesystem.open_input_file(self.path)
        return open(self.path, "rb")  # noqa: PTH123 - building a Path costs as much as opening it

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, content: bytes | memoryview) -> None:
        """A reader sees all of `content` or no file."""
        if self.filesystem:
            self._upload(content)
            return
        path = Path(self.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _upload(self, content: bytes | memoryview) -> None:
        """Object stores drop a request now and then, and a long search makes very many."""
        for pause in (0.2, 1, 3, None):
            try:
                with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                    stream.write(content)
                return
            except OSError as error:
                if pause is None or "ACCESS_DENIED" in str(error) or "NO_SUCH_BUCKET" in str(error):
                    raise
                time.sleep(pause)

    def remove(self) -> None:
        """A file or a whole folder, if it is there."""
        if self.is_file():
            self.filesystem.delete_file(self.path) if self.filesystem else Path(self.path).unlink()
        elif self.is_dir():
            self.filesystem.delete_dir(self.path) if self.filesystem else shutil.rmtree(self.path)
