"""Settings of inputs and training."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from rayx.settings.base import (
    ClassName,
    CommaSeparated,
    Count,
    Names,
    Positive,
    Seed,
    Settings,
    Size,
    option,
)
from rayx.settings.device import DeviceSettings


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _softmax_is_auto(value: Any) -> Any:
    """Early runs recorded that name."""
    return "auto" if value == "softmax" else value


class DataSettings(Settings):
    """Tables, and folders of images. Weights from `rayx train` remember these."""

    task: str | None = option(
        None,
        "classification, regression or multilabel. Default: what the labels leave no doubt of.",
    )
    label: Annotated[str | None, BeforeValidator(_joined)] = option(
        None, "The column to predict, or several: A,B,C."
    )
    columns: Annotated[tuple[str, ...] | None, Names] = option(
        None, "For a table without a header: the names of all its columns, in order."
    )
    id_column: str | None = option(None, "The column that names each sample.")
    split_column: str | None = option(None, "The column that says train, val or test.")
    split_by: str | None = option(
        None,
        "Keep a group, such as a patient, in one split: a column, or a regex on an image's path.",
    )
    sample_weight: str | None = option(
        None, "The column that says how much each row counts: 2 is as much as the row twice."
    )
    missing: Annotated[tuple[str, ...] | None, Names] = option(
        None, "Words or numbers that mean no value, besides NA, ? and the like: Exempt,-999."
    )
    drop: Annotated[tuple[str, ...] | None, Names] = option(None, "Columns that are no inputs.")
    categorical: Annotated[tuple[str, ...] | None, Names] = option(
        None, "Columns whose numbers are codes, and not amounts."
    )
    classes: Annotated[tuple[str, ...] | None, Names] = option(
        None, "The classes in the order of the model's outputs. Default: sorted."
    )


class InputSettings(DataSettings):
    """How images are prepared for the model."""

    mean: Annotated[tuple[float, ...] | None, CommaSeparated] = option(
        None, "Subtract this from images: one number, or one for each channel (0.49,0.48,0.45)."
    )
    std: Annotated[tuple[Positive, ...] | None, CommaSeparated] = option(
        None, "Then divide by this: one number, or one for each channel."
    )
    text: Annotated[tuple[str, ...] | None, Names] = option(
        None, "For a text model, the column of text; or two, for pairs."
    )
    resize: Annotated[tuple[Count, Count] | None, Size] = option(
        None, "Resize images to N, or to HxW."
    )


class HeadSettings(Settings):
    """The last layer, and HCM, the head that says which predictions to distrust."""

    head: Annotated[
        Literal["auto", "hcm", "gaussian", "squared"], BeforeValidator(_softmax_is_auto)
    ] = option(
        "auto",
        "'auto' is logits, or for regression 'gaussian': predictions and then their log-variances. "
        "'squared' is predictions alone. 'hcm' trains with an HCM head.",
    )
    hcm_lambda: float = option(0.0, "HCM: the weight λ of the pull to the sphere.", ge=0)
    hcm_loss: Literal["power", "huber", "smooth-l1"] = option("power", "HCM: the loss family φ.")
    hcm_power: float = option(2.0, "HCM: the p of the power loss.", ge=1)
    mixup: float = option(0.0, "HCM: blend samples by shares from Beta(α, α); try 0.2.", ge=0)
    mixup_target: Literal["mixed", "decomposed"] = option(
        "mixed", "HCM: a mixed label is d itself, or is taken apart into R < 1 and a unit d."
    )
    post_hoc: bool = option(True, "Fit an HCM head on the frozen features of any other model.")


class TrainSettings(DeviceSettings, HeadSettings, InputSettings):
    """How a model is trained and judged."""

    seed: Seed = option(0, "Seeds every random choice but the splits.")
    split_seed: Seed = option(0, "Seeds the splits that rayx cuts. Saved with the weights.")
    unseen: bool = option(
        False, "Your fitted model has seen none of --data, which has no splits. rayx cuts them."
    )
    threshold: float | None = option(
        None,
        "Predict a label, or class 1 of two, above this probability, whichever class is "
        "--positive. Default: the model's own. Regression: the cut-off that a decision turns on.",
    )
    positive: Annotated[str | None, ClassName] = option(
        None, "Which of two classes counts as selected. Default: the model's own, or the second."
    )
    tolerance: Annotated[tuple[Positive, ...] | None, CommaSeparated] = option(
        None,
        "Regression: a decision changes when a prediction moves by more than this; one number for "
        "each target. Default: the model's validation RMSE.",
    )
    class_weight: Literal["auto", "none", "balanced"] = option(
        "auto",
        "'auto' weights the classes in the loss as your model was fitted to, if it says so. "
        "'balanced' weights them by their inverse frequencies in train.",
    )
    epochs: Count | None = option(
        None, "Passes over train. Default: 10, or up to 30 on small data; see --early-stop."
    )
    early_stop: Literal["auto", "always", "never"] = option(
        "auto",
        "Set a part of train aside, and keep the epoch that does best on it. 'auto' does so for "
        "tables and other flat inputs, unless --epochs is given.",
    )
    lr: Positive = option(2e-3, "The peak learning rate.")
    batch_size: Count = option(128, "Samples in one training step.")
    optimizer: Literal["adam", "sgd", "heavy-ball"] = option("adam", "The optimizer.")
    momentum: float = option(0.9, "Heavy ball's momentum, or Adam's first beta.", ge=0, lt=1)
    weight_decay: float | None = option(
        None,
        "The L2 penalty. Default: 1e-4, or with early stopping 2 / samples if that is more.",
        ge=0,
    )
    pretrained: bool = option(True, "Start torchvision and timm models from published weights.")
    finetune: bool = option(False, "Train all of a pretrained model, not only its new head.")
    samples: bool = option(
        True,
        "Keep the samples' ids, and test images (small) or the cells that the model takes, for the "
        "report. Without them, neither the run nor its report shows any one sample.",
    )
