"""Gathering what a command needs on the cluster: rayx, the user's code, and their files."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from rayx.cluster.session import copy_rayx
from rayx.commands import COMMANDS, part
from rayx.commands.command import PREDICT, RESUME, Argument
from rayx.core.data_names import canonical_name
from rayx.core.errors import InputError
from rayx.core.feedback import notice
from rayx.core.location import Location
from rayx.core.model_files import names_a_model_file
from rayx.core.user_code import names_a_function
from rayx.settings import flag
from rayx.tables.yaml_file import read_yaml

INPUTS = "rayx_inputs"
"""The folder of files that only the driver reads. `remote` replaces this word by its path."""
RUN = "rayx_run"
"""The word that `remote` replaces by the path of the run folder on the cluster."""

_MOST_BYTES = 500 * 2**20  # The head keeps them in memory.
_PART_BYTES = 90 * 2**20  # Ray's job server takes 100 MiB at a time.
_MOST_CODE_FILES = 2000
_SMALL_FILE, _SMALL_FILES = 2**20, (".json", ".yaml", ".yml", ".toml", ".txt", ".cfg", ".ini")


class Bundle:
    """A command, rewritten for the cluster, and the two folders that go with it.

    `code` reaches every node. `inputs` stays on the head, whose driver sends each node the data
    once.
    """

    def __init__(
        self, folder: Path, command: Sequence[str] = (), include: Sequence[str | Path] = ()
    ) -> None:
        self.code, self.inputs = folder / "rayx_job" / "code", folder / INPUTS
        # Not a working_dir: Ray's nodes delete each other's when they share a machine.
        self.modules = [copy_rayx(folder), self.code.parent]
        self.code.mkdir(parents=True)
        self.inputs.mkdir()
        shutil.copy(Path(__file__).with_name("remote.py"), self.code.parent / "__main__.py")
        shutil.copy(Path(__file__).with_name("worker.py"), self.code.parent / "__init__.py")
        self._placed: dict[Path, str] = {}
        self._folders: dict[Path, str] = {}
        self._bytes = 0
        self.out: str | None = None
        """Where the user wants the run, or the table."""
        self.table: str | None = None
        """The table's name, if the command writes one and no run."""
        self.command = self._rewritten(*command) if command else []
        self.includes = bool(include)
        self._include([Path(own).expanduser().absolute() for own in include])

    def _include(self, paths: Sequence[Path]) -> None:
        """Each lies on every node as it does here, seen from the working directory and from each
        script. One that is below none of those lies in the working directory.
        """
        size, folders = 0, {Path.cwd(): "."} | self._folders
        for path in (Path(os.path.normpath(own)) for own in paths):
            if not path.exists():
                raise InputError(f"--include {path}: there is no such file or folder.")
            files = list(_files_in(path)) if path.is_dir() else [path]
            above = {own: place for own, place in folders.items() if path.is_relative_to(own)}
            targets = {
                self.code / place / path.relative_to(own): (own, place)
                for own, place in (above or {path.parent: "."}).items()
            }
            size += len(targets) * sum(file.stat().st_size for file in files)
            if size > _PART_BYTES:
                raise InputError(
                    f"--include {path} brings the total to {size / 2**20:,.0f} MiB, and every node "
                    f"can be sent {_PART_BYTES // 2**20}. Have your code read it from a bucket "
                    f"or a shared disk."
                )
            for own, place in targets.values():
                _copy(files, own, self.code / place)

    def packages(self) -> list[Path]:
        """What to upload: the code, and then an archive of the inputs, cut into parts."""
        parts: list[Path] = []
        archive = self.inputs.with_suffix(".zip")
        with ZipFile(archive, "w") as content:
            for file in sorted(self.inputs.rglob("*")):
                content.write(file, file.relative_to(self.inputs))
        with archive.open("rb") as whole:
            while block := whole.read(_PART_BYTES):
                parts.append(self.inputs.with_name(f"rayx_part_{len(parts)}"))
                parts[-1].mkdir(exist_ok=True)
                (parts[-1] / "__init__.py").touch()
                (parts[-1] / "part").write_bytes(block)
        return [*self.modules, *parts]

    def _rewritten(self, name: str, *given: str) -> list[str]:
        others = {"resume": RESUME, "predict": PREDICT}
        if name not in (*COMMANDS, *others):
            raise InputError(f"rayx submit runs {', '.join([*COMMANDS, *others])}; not {name!r}.")
        command = others.get(name) or part(name, "settings")
        arguments = {flag(own.name): own for own in command.arguments if own.kind is not bool}
        fields = command.settings.model_fields
        valued = {
            "--require",
            *arguments,
            *(flag(key) for key in fields if fields[key].annotation is not bool),
        }
        positional = next((own for own in command.arguments if own.positional), None)
        words = [each for w in given for each in (w.split("=", 1) if w.startswith("--") else [w])]
        if "--address" in words:
            raise InputError("Give --address to `rayx submit` itself, before the --.")
        rewritten = [name]
        for before, word in pairwise(["", *words]):
            argument = arguments.get(before) if before in valued else positional
            rewritten.append(word if word.startswith("--") else self._value(argument, word))
        if self.out is None:
            raise InputError("The command names nothing to write. Give it --out.")
        return rewritten

    def _value(self, argument: Argument | None, word: str) -> str:
        """The argument's value on the cluster. The files that it names are added to the bundle."""
        files, (file, colon, column) = argument and argument.files, word.partition(":")
        if files == "run":
            self.out = word
            return word if "://" in word else RUN
        if files == "table":
            self.out, self.table = word, Location.of(word).name
            return word if "://" in word else f"{RUN}/{self.table}"
        if files == "spec":
            return self._spec(Path(word).expanduser())
        is_model = names_a_function(word) or names_a_model_file(word)
        if files == "data" or (files == "code" and is_model):
            return self._source(word, Path())
        if files == "code" and Path(file).suffix and Path(file).is_file():
            return f"{self._source(file, Path())}{colon}{column}"
        return word

    def add_run(self, folder: Path) -> str:
        """A run that was brought home, and is to go on."""
        return self._file(folder)

    def _source(self, word: Any, beside: Path) -> Any:
        if not isinstance(word, str) or "://" in word or canonical_name(word):
            return word
        file, colon, function = word.rpartition(":") if ".py:" in word else (word, "", "")
        path = next((p for p in (beside / file, Path(file).expanduser()) if p.exists()), None)
        if path is None or not ("." in file or "/" in file or path.is_dir()):
            if Path(file).is_absolute():
                notice(
                    f"{file} is not on this machine, so it is taken to be on the cluster's head."
                )
            elif names_a_function(word) or (Path(file).suffix and ":" not in file):
                raise InputError(f"There is no file or folder {file}.")
            return word
        if names_a_function(word):
            return f"{self._code(path)}{colon}{function}"
        return self._file(path)

    def _spec(self, path: Path) -> str:
        spec = {str(key).strip().lower(): value for key, value in read_yaml(path).items()}
        spec |= {
            key: self._source(spec[key], path.parent)
            for key in ("model", "data", "trainable", "rule")
            if key in spec and (key == "data" or names_a_function(spec[key]))
        }
        if isinstance(train := spec.get("train"), dict):
            spec["train"] = train | {
                key: self._source(train[key], path.parent)
                for key in ("val", "test", "ood")
                if key in train
            }
        (self.code / "rayx_spec.yaml").write_text(json.dumps(spec, ensure_ascii=False), "utf-8")
        return "rayx_spec.yaml"

    def _code(self, file: Path) -> str:
        """Add a script to the code, with the Python and small settings files around it."""
        folder = Path(os.path.normpath(file.absolute().parent))
        if folder not in self._folders:
            below = folder.is_relative_to(Path.cwd())  # Then relative paths stay right.
            place = folder.relative_to(Path.cwd()) if below else f"user-{len(self._folders)}"
            self._folders[folder] = Path(place).as_posix()
            files = [f for f in _files_in(folder) if f.suffix == ".py" or _is_settings(f, folder)]
            files = [f for f in files if f.relative_to(folder).parts[0] != "rayx"]
            if len(files) > _MOST_CODE_FILES:
                raise InputError(
                    f"{folder} holds {len(files):,} Python files, too many to ship. Move "
                    f"{file.name} and what it imports into a folder of their own."
                )
            _copy(files, folder, self.code / self._folders[folder])
        return f"{self._folders[folder]}/{file.name}"

    def _file(self, path: Path) -> str:
        """Add a file or folder to the inputs. A run goes without Tune's logs."""
        path = path.absolute()
        if path not in self._placed:
            files = list(_files_in(path)) if path.is_dir() else [path]
            if (path / "rayx.json").is_file():
                files = [file for file in files if not file.is_relative_to(path / "tune")]
            self._bytes += (size := sum(file.stat().st_size for file in files))
            if self._bytes > _MOST_BYTES:
                raise InputError(
                    f"{path} has {size / 2**20:,.0f} MiB, and a job can bring "
                    f"{_MOST_BYTES // 2**20} MiB in all. Copy "
                    "it to the cluster's head, and give its absolute path there."
                )
            _copy(files, path.parent, self.inputs / str(len(self._placed)))
            self._placed[path] = f"{INPUTS}/{len(self._placed)}/{path.name}"
        return self._placed[path]


def _is_settings(file: Path, folder: Path) -> bool:
    small = file.suffix in _SMALL_FILES and file.stat().st_size < _SMALL_FILE
    return small and file.parent == folder


def _files_in(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, without hidden ones, environments and the logs of runs."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        if "pyvenv.cfg" in files or "conda-meta" in folders or Path(parent) == Path(sys.prefix):
            folders.clear()
            continue
        shown = (name for name in folders if not name.startswith("."))
        folders[:] = sorted(set(shown) - {"__pycache__", "node_modules"})
        paths = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _copy(files: Sequence[Path], source: Path, target: Path) -> None:
    for file in files:
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
