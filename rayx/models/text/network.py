"""Running a transformers classifier: a sample at a time as its own, or on batches of token rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from rayx.models.text.tokens import Encoded, type_scale

PADDINGS = ("right", "left", "none")
"""The ways to put texts of several lengths through a model, the cheapest first."""


def vocabulary_of(model: Any) -> int:
    """The number of tokens that it has embeddings for."""
    size = getattr(model.config.get_text_config(), "vocab_size", None)
    return size or len(model.get_input_embeddings().weight)


@torch.no_grad()
def own_logits(model: Any, samples: Sequence[Encoded]) -> np.ndarray:
    """(samples, outputs). Each sample passes alone, so that no padding has a say."""
    device = next(model.parameters()).device
    batches = ({k: torch.tensor([v], device=device) for k, v in each.items()} for each in samples)
    return torch.cat([model(**batch).logits for batch in batches]).double().cpu().numpy()


def gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference between two arrays of logits, relative to the size of `theirs`."""
    if ours.shape != theirs.shape:
        return np.inf
    return float(abs(ours - theirs).max() / max(abs(theirs).max(), 1e-2))


class TextClassifier(nn.Module):
    """Takes what `Tokens` gives, and pads only to the longest text of a batch.

    It also takes any other numbers, since rayx traces and probes a model on made-up inputs.
    """

    def __init__(self, model: Any, types: int | None, padding: str) -> None:
        """`types` is the number of token types, or None if the model is given none."""
        super().__init__()
        self.transformer, self._types, self._padding = model, types, padding
        self._vocabulary, config = vocabulary_of(model), model.config
        # BART and T5 classify a text by its last end-of-sequence token.
        self._end = config.eos_token_id if getattr(config, "is_encoder_decoder", False) else None

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if self._padding == "none":
            return self._one_by_one(tokens)
        if self._end is not None:  # Their batches must have as many of these in every row.
            ends = (tokens.long() == self._end).sum(1).clamp(min=1)
            if bool((ends != ends[0]).any()):
                return self._one_by_one(tokens)
        return self._logits(tokens)

    def _one_by_one(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.cat([self._logits(row[None]) for row in tokens])

    def _logits(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens[:, : max(1, int((tokens >= 0).sum(1).max()))]
        if self._padding == "left":
            tokens = tokens.gather(1, (tokens >= 0).long().argsort(dim=1, stable=True))
        there, ids = tokens >= 0, tokens.long().clamp(max=self._vocabulary - 1)
        if self._end is not None:
            ended = (ids == self._end).any(1, keepdim=True)
            final = there & (there.cumsum(1) == there.sum(1, True))
            ids = ids.masked_fill(~ended & final, self._end)
        inputs = {"attention_mask": there.long()}
        if self._types:
            types = (tokens % 1 * type_scale(self._types)).ceil().clamp(max=self._types - 1)
            inputs["token_type_ids"] = types.long() * there
        config = self.transformer.config.get_text_config()
        if (pad := getattr(config, "pad_token_id", None)) is not None or len(ids) == 1:
            return self.transformer(input_ids=ids.where(there, pad or 0), **inputs).logits
        # A decoder classifies by its last token that is no padding. If it names no such token, it
        # is lent one for this batch, in which none of the texts ends.
        last = ids.gather(1, there.cumsum(1).argmax(1, keepdim=True)).flatten().tolist()
        if (pad := min(set(range(len(last) + 1)) - set(last))) >= self._vocabulary:
            return self._one_by_one(tokens)
        config.pad_token_id = pad
        try:
            return self.transformer(input_ids=ids.where(there, pad), **inputs).logits
        finally:
            config.pad_token_id = None

    @torch.no_grad()
    def logits(self, tokens: np.ndarray) -> np.ndarray:
        """`forward`, from an array and to one."""
        device = next(self.parameters()).device
        return self(torch.from_numpy(tokens).to(device)).double().cpu().numpy()
