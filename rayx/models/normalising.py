"""How images were normalised for weights that do not say."""

from dataclasses import replace

from rayx.core.feedback import notice
from rayx.data import Split
from rayx.data.splitting import stratified_order
from rayx.models.predictor import Predictor
from rayx.models.published import Recipe

_SAMPLES = 96


def likeliest_normalisation(predictor: Predictor, recipe: Recipe, train: Split) -> Predictor:
    """With the published network's mean and standard deviation, or with none: whichever gives the
    lower loss on some training samples.
    """
    few = train.take(stratified_order(train.labels, seed=0)[:_SAMPLES])
    published = replace(predictor.preprocess, mean=recipe.mean, std=recipe.std)
    best = min(
        (predictor, replace(predictor, preprocess=published)),
        key=lambda own: own.task.loss(own.outputs(few.inputs, 32), few),
    )
    mean, std = (",".join(f"{n:g}" for n in own) for own in (recipe.mean, recipe.std))
    flags = "no --mean and --std" if best is predictor else f"--mean {mean} --std {std}"
    notice(
        f"The weights do not say how images were normalised. They do best with {flags}, which "
        "rayx takes. If they were trained otherwise, give those flags."
    )
    return best
