"""A torch.export program as an ONNX file, which onnxruntime has been seen to run alike."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from rayx.core.errors import InputError, blaming

_CURE = "Export a .pt2 program instead."


def check_installed() -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("To write an .onnx file, install rayx with its extra [onnx].")


def as_onnx(
    program: torch.export.ExportedProgram,
    names: Sequence[str] | None,
    about: str,
    parts: Sequence[Tensor],
    expected: Tensor | Mapping[str, Tensor],
) -> bytes:
    """`names` are those of its inputs, and `about` becomes its metadata `rayx`. For the inputs
    `parts`, it must give what is `expected`.
    """
    outputs = expected if isinstance(expected, Mapping) else {"outputs": expected}
    inputs = ["inputs"] if len(parts) == 1 else [f"inputs_{at}" for at in range(len(parts))]
    inputs[: len(names or ())] = names or ()
    with (
        blaming("This model cannot be written as ONNX", _CURE),
        warnings.catch_warnings(action="ignore"),
        patch.object(logging.getLogger("torch.onnx"), "handlers", [logging.NullHandler()]),
    ):
        converted: Any = torch.onnx.export(
            program, input_names=inputs, output_names=list(outputs), verbose=False
        )
        for node in converted.model.graph.all_nodes():  # They hold the paths of this machine.
            node.metadata_props.clear()
        converted.model.metadata_props["rayx"] = about
        content = converted.model_proto.SerializeToString()
    with (
        blaming("In onnxruntime, the file does not give the model's outputs", _CURE),
        patch.dict(os.environ, ORT_DISABLE_TELEMETRY="1"),
    ):
        import onnxruntime

        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        given = {name: part.numpy() for name, part in zip(inputs, parts, strict=True)}
        found = dict(zip(outputs, map(torch.as_tensor, session.run(None, given)), strict=True))
        torch.testing.assert_close(found, dict(outputs), rtol=1e-3, atol=1e-3, equal_nan=True)
    return content
