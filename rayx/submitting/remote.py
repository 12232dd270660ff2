"""What a submitted job runs on the cluster's head.

It checks the cluster before it imports rayx, and so keeps to what an old Python can parse.
"""

import hashlib
import importlib.util
import io
import json
import logging
import os
import platform
import runpy
import shutil
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from zipfile import ZipFile

ANSWER = "rayx-answer: "
_LEAST = {"Python": (3, 11), "Ray": (2, 52)}
_NEEDED = (
    *("cma", "numpy", "pandas", "pyarrow", "pydantic", "rich", "safetensors", "scipy", "sklearn"),
    *("tensorboardX", "torch", "typer", "ruamel", "charset_normalizer", "filelock"),
    *("flatten_dict", "lazy_loader", "arff", "threadpoolctl", "joblib", "skops"),
)


def check_cluster(local: dict, command: list) -> None:
    import ray

    for name, here in (("Python", platform.python_version()), ("Ray", ray.__version__)):
        pair = tuple(int(part) for part in here.split(".")[:2])
        least = ".".join(map(str, _LEAST[name]))
        if pair < _LEAST[name]:
            fail(
                f"The cluster has {name} {here} (you have {local[name]}); rayx needs "
                f"{least} or later."
            )
        if here.split(".")[:2] != local[name].split(".")[:2]:
            print(f"Note: The cluster has {name} {here}, and you have {local[name]}.", flush=True)
    comes_home = any(word.partition("/")[0] == "rayx_run" for word in command)
    has_token = os.environ.get("RAY_AUTH_MODE") == "token"
    if comes_home and has_token and ray.__version__.startswith("2.52."):
        fail(
            "The cluster has Ray 2.52, which cannot send files home while it asks for a token. "
            "Upgrade it to 2.53 or later, or give an --out in a bucket."
        )
    needed = [*_NEEDED, *(["torch_geometric"] if command[0] == "nes" else [])]
    missing = [name for name in needed if importlib.util.find_spec(name) is None]
    if missing:
        fail(f"The cluster lacks {', '.join(missing)}. Install rayx's dependencies on each node.")


def fail(message: str) -> None:
    print(f"Error: {message}", flush=True)
    sys.exit(2)


def folder_of(order: dict) -> Path:
    return Path(os.environ.get("RAYX_RUNS") or "~/rayx-runs").expanduser() / order["folder"]


def shards_in(folder: Path) -> int:
    return len(list(folder.glob("shards/*/shard.json"))) if (folder / "rayx.json").exists() else -1


def remove_if_idle(folder: Path) -> None:
    """Delete a run, unless a job holds its lock."""
    from filelock import FileLock, Timeout

    with suppress(Timeout), FileLock(folder / ".rayx-lock", timeout=0):
        shutil.rmtree(folder)


def unpacked(parts: int) -> str:
    """The folder of the inputs. It lies in Ray's cache, and goes when that is cleared."""
    folders = [
        Path(importlib.import_module(f"rayx_part_{number}").__file__ or "").parent
        for number in range(parts)
    ]
    inputs = tempfile.mkdtemp(dir=folders[0])
    with tempfile.TemporaryFile(dir=inputs) as whole:
        for folder in folders:
            whole.write((folder / "part").read_bytes())
        ZipFile(whole).extractall(inputs)
    return inputs


def run(order: dict) -> None:
    check_cluster(order["versions"], order["command"])
    # The workers would each download the inputs too, though only this process reads them.
    config = json.loads(os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"])
    modules = config["runtime_env"]["py_modules"]
    inputs = unpacked(len(modules) - 2)
    del modules[2:]
    os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps(config)

    code = Path(__file__).parent / "code"
    code.mkdir(exist_ok=True)
    os.chdir(code)

    def placed(word: str) -> str:
        if word.partition("/")[0] == "rayx_run":
            return str(folder_of(order)) + word[len("rayx_run") :]
        if word == "rayx_spec.yaml":
            spec = Path(inputs, word)
            text = Path(word).read_text("utf-8")
            spec.write_text(text.replace("rayx_inputs/", f"{inputs}/"), "utf-8")
            return str(spec)
        return inputs + word[len("rayx_inputs") :] if word.startswith("rayx_inputs/") else word

    folder = folder_of(order)
    if order.get("seed") and shards_in(Path(placed(order["seed"]))) > shards_in(folder):
        remove_if_idle(folder)
        if not folder.exists():
            shutil.copytree(placed(order["seed"]), folder)
    sys.argv, said = ["rayx", *map(placed, order["command"])], io.StringIO()
    sys.argv += ["--json"] * bool(order.get("table"))
    try:
        with redirect_stdout(said if order.get("table") else sys.stdout):
            runpy.run_module("rayx", run_name="__main__")
    except SystemExit as end:
        # A run that fails its --require is whole, and is judged at home.
        if end.code not in (0, 3):
            raise
    if order.get("table"):  # A table has no folder that would hold its summary.
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "summary.json").write_text(said.getvalue())


def pack(order: dict) -> None:
    """Zip the run into Ray's log folder, the one place from which the dashboard serves files."""
    import ray

    folder = folder_of(order)
    if not any((folder / name).is_file() for name in ("rayx.json", "summary.json")):
        fail("The cluster holds no run of this job: it wrote none, or it has been brought home.")
    session = ray.init(logging_level=logging.ERROR).address_info  # type: ignore[attr-defined]
    logs = Path(session["session_dir"], "logs")
    archive, finished = Path(logs, order["archive"]), (folder / "summary.json").is_file()
    # A shard's marker goes first: if it is there, so are the files that it stands for.
    markers = sorted(folder.glob("shards/*/shard.json"))
    files = [file for marker in markers for file in sorted(marker.parent.iterdir())]
    others = (f for f in sorted(folder.rglob("*")) if f.relative_to(folder).parts[0] != "shards")
    files += filter(Path.is_file, others)
    with ZipFile(archive, "w", strict_timestamps=False) as content:
        for file in files:
            inside = file.relative_to(folder)
            unsettled = file.name == "summary.json" or "tune" in inside.parts
            if not file.name.startswith(".") and (finished or not unsettled):
                content.write(file, inside.as_posix())
    with archive.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    node = ray.get_runtime_context().get_node_id()
    answer = {"node": node, "path": str(archive), "sha256": digest, "finished": finished}
    print(ANSWER + json.dumps(answer))


def clear(order: dict) -> None:
    Path(order["path"]).unlink()
    if order["finished"] and (folder_of(order) / "summary.json").is_file():
        remove_if_idle(folder_of(order))


if __name__ == "__main__":
    given = json.loads(os.environ["RAYX_ORDER"])
    {"run": run, "pack": pack, "clear": clear}[given["action"]](given)
