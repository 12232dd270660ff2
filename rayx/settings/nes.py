"""Settings of the ensemble search."""

from typing import Literal

from pydantic import model_validator

from rayx.settings.base import Count, Positive, Seed, Settings, option


class MethodSettings(Settings):
    """The ensemble search itself."""

    method: Literal[
        "surrogate",
        "accuracy-only",
        "diversity-only",
        "nes-rs",
        "nes-re",
        "deep-ensemble",
        "random",
    ] = option("surrogate", "The search, one of its two ablations, or a baseline.")
    budget: int = option(48, "Trainings in all, the members' included.", ge=1, le=10**6)
    ensemble_size: Count = option(4, "Members of the ensemble.")
    selection: Literal["measured", "predicted"] = option(
        "measured", "Choose members by their proxies' predictions, or by the surrogates alone."
    )
    candidates: Count = option(4000, "Untrained cells that the surrogates score in each round.")
    gamma: float = option(
        0.25, "The weight of diversity against accuracy, among the best tenth.", ge=0, le=1
    )
    final: bool = option(True, "Train the chosen in full. Without it, proxies are the members.")
    zero_cost: bool = option(
        True, "Let the surrogates start from scores of untrained networks, such as their size."
    )
    stop_early: bool = option(
        True, "Stop a proposed proxy after a quarter of its steps, if its loss lags behind."
    )
    seed: Seed = option(0, "Seeds every random choice but the splits.")

    @property
    def proxies(self) -> int:
        """What the budget leaves for the search."""
        return self.budget - self.ensemble_size * (self.final or self.selection == "predicted")

    @model_validator(mode="after")
    def _check_budget(self) -> "MethodSettings":
        least = self.ensemble_size * (self.method == "random" or not self.final)
        if self.method != "random":
            least = max(least, self.budget - self.proxies + 1)
        if self.budget < least:
            raise ValueError(
                f"--budget {self.budget} counts the members' trainings too, so --ensemble-size "
                f"{self.ensemble_size} needs at least {least}."
            )
        return self


class RecipeSettings(Settings):
    """How each network is trained. The preset fills in what is not given."""

    preset: Literal["quick", "paper"] = option(
        "quick", "'quick' suits a laptop. 'paper': DARTS, 3,000 proxies and full-size networks."
    )
    proxy_width: int | None = option(None, "Channels of a proxy's first stage.", ge=2)
    proxy_depth: Count | None = option(None, "Cells in each of a proxy's three stages.")
    proxy_epochs: Count | None = option(None, "Passes over a proxy's samples.")
    proxy_samples: int | None = option(None, "Samples of train that a proxy learns from.", ge=2)
    final_width: int | None = option(None, "Channels of a member's first stage.", ge=2)
    final_depth: Count | None = option(None, "Cells in each of a member's three stages.")
    final_epochs: Count | None = option(None, "A member's passes over all of train.")
    stride: Count | None = option(None, "Of the first convolution; 2 quarters the work.")
    augment: Literal["none", "shift", "full"] | None = option(
        None, "For members: random shifts, or shifts, mirroring and cutout."
    )
    lr: Positive | None = option(None, "The peak learning rate.")
    batch_size: Count | None = option(None, "Samples in one training step.")
    val_samples: Count | None = option(None, "Use at most this many validation samples.")
    post_hoc: bool = option(True, "Fit an HCM head on each member's frozen features.")
    split_seed: Seed = option(0, "Seeds the splits that rayx cuts.")
    samples: bool = option(
        True,
        "Keep the samples' ids, and test images (small) or the cells that the model takes, for the "
        "report. Without them, neither the run nor its report shows any one sample.",
    )
