"""A member as a model of the user's own kind: their class, estimator, booster or transformer."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from rayx.core.errors import InputError
from rayx.data import Preprocess
from rayx.data.made_up import rows_in
from rayx.data.own_cells import UNTYPED, own_cells
from rayx.deployment.programs import Deployed, example_of
from rayx.deployment.run import Member
from rayx.film.baking import CURE, bake
from rayx.jobs.loading import architecture_of, load_projection
from rayx.models.kinds.module import Module
from rayx.models.model import TableModel
from rayx.models.trial_models import TrialModel
from rayx.runs import Record

_CHECKED_ROWS = 4096


def plain_network(member: Member, build: Any) -> nn.Module:
    """The member as an instance of the original class, with any FiLM folded into its weights."""
    run, model = member.run, member.load(build)
    model = model.model if isinstance(model, TrialModel) else model
    if member.z is None:
        return model
    projection = load_projection(run.record)
    baked = bake(run.reference.load(build), projection.sites, projection.film(member.z))
    example = Deployed(model, Preprocess(), run).prepared(example_of(run))
    ours, theirs = (
        run.task.raw(torch.tensor(Module(each, "").outputs(example))) for each in (baked, model)
    )
    if not run.task.gap(ours, theirs) <= 1e-3:
        raise InputError(
            f"Folding FiLM changes this model's outputs, as tied weights would. {CURE}"
        )
    return baked


def as_estimator(member: Member, build: Any) -> Any:
    if not isinstance(model := architecture_of(member.run.record, build), TableModel):
        raise InputError("This run's model is a torch module. load() gives its members.")
    return model.with_weights(plain_network(member, model)).own


def export_own_kind(members: list[Member], model: TableModel, out: Path) -> None:
    if len(members) > 1:
        raise InputError(f"An export holds one {model}. Name one of the members: --member 0.")
    run = members[0].run
    model.export(
        plain_network(members[0], model), out, run.task.rule, _rows_to_try(run.record, model)
    )


def _rows_to_try(record: Record, model: TableModel) -> list[pd.DataFrame]:
    """The run's made-up rows and its test rows, as far as it has them in a form that works."""
    found, schema = [], record.about.model.schema_ or {}
    if schema["estimator"]["probe"] is not None:
        found.append(rows_in(schema["estimator"]))
    if (table := record.cells("test")) is not None:
        table.attrs[UNTYPED] = True
        with suppress(InputError):
            found.append(own_cells(table.iloc[:_CHECKED_ROWS], schema, model, "the run").cells)
    return found
