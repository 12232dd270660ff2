"""rayx.json: what a run started with. Keys that this release does not know are passed over."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ModelEntry(_Entry):
    """What is needed to rebuild a model and to feed it."""

    family: str = ""
    name: str = ""
    head: str = "softmax"
    outputs: int = 0
    fingerprint: str | None = None
    """The SHA-256 of the run's weights file, which holds metadata too."""
    weights_fingerprint: str | None = None
    outputs_fingerprint: str | None = None
    """One of these two identifies the model, whatever command made the run."""
    input_shape: Any = None
    """A list of sizes, or a list or dict of such lists."""
    input_type: Any = None
    grey: bool = False
    preprocess: dict[str, Any] = {}
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")

    @property
    def is_estimator(self) -> bool:
        """Whether the model brings its own way from a table to the inputs of its network."""
        return "estimator" in (self.schema_ or {})

    @property
    def estimator(self) -> dict[str, Any]:
        """For such a model: how its network is laid out, and what it is recognised by."""
        return (self.schema_ or {})["estimator"]

    @property
    def takes_table(self) -> bool:
        """Whether its data is a table, other than the sentences of a text model."""
        return (self.schema_ or {}).get("kind") == "table" and self.family != "hf"

    @property
    def takes_rows(self) -> bool:
        """Whether a sample is one row of numbers, as from a table."""
        return bool(self.input_shape) and len(self.parts[0][0]) == 1 and self.family != "hf"

    @property
    def shapes(self) -> Any:
        """`input_shape` as a tuple of sizes, or a tuple or dict of such tuples."""
        if isinstance(self.input_shape, dict):
            return {key: tuple(shape) for key, shape in self.input_shape.items()}
        return tuple(tuple(size) if isinstance(size, list) else size for size in self.input_shape)

    @property
    def parts(self) -> list[tuple[tuple[int, ...], str]]:
        """The shape and type of each tensor that makes an input."""
        shapes, types = self.shapes, self.input_type
        if isinstance(shapes, dict):
            return [(shape, types[key] if types else "float32") for key, shape in shapes.items()]
        if shapes and isinstance(shapes[0], tuple):
            return list(zip(shapes, types or ["float32"] * len(shapes), strict=True))
        return [(shapes, types or "float32")]


class SamplesEntry(_Entry):
    samples: int
    fingerprint: str
    source_rows: int | None = None


class DataEntry(_Entry):
    class_names: tuple[str, ...] = ()
    class_weights: tuple[Any, ...] | None = None
    splits: dict[str, SamplesEntry] = {}
    ood: SamplesEntry | None = None

    @property
    def fingerprints(self) -> dict[str, str | None]:
        splits = {name: split.fingerprint for name, split in self.splits.items()}
        return {**splits, "ood": self.ood.fingerprint if self.ood else None}


class Manifest(_Entry):
    kind: str
    settings: dict[str, Any]
    task: dict[str, Any] | None = None
    """Without one, the task is classification."""
    model: ModelEntry = Field(default_factory=ModelEntry)
    data: DataEntry = Field(default_factory=DataEntry)
    search: dict[str, Any] = {}
    groups: dict[str, Any] = {}
    """Of an audit: the names of the `groups`, and the `protected` columns that they came from."""
    sources: dict[str, Any] = {}
    inputs: dict[str, int | None] | None = None
    """Every file and folder that it read, and each file's size."""
    files: dict[str, str] = {}
    """The SHA-256 of the weights and the like that it started with."""
    probe: dict[str, Any] | None = None
    """Of the architecture, in a search that trains many models."""
    notices: list[str] = []


GIVEN_AGAIN = True
"""In a manifest's `sources`, for code and objects, which a run never holds."""
