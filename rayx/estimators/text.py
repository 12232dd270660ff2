"""A transformers model that classifies text, with its tokenizer."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer
from torch import nn

from rayx.core.errors import InputError, blaming, listing
from rayx.core.feedback import notice
from rayx.estimators.estimator import Estimator

_MOST_TOKENS = 512


@contextmanager
def _quietly() -> Iterator[None]:
    logs = transformers.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


class Tokens:
    """The step from one column of text, or a pair, to `length` numbers of tokens and then −1s."""

    def __init__(self, tokenizer: str, columns: Sequence[str], length: int) -> None:
        self._tokenizer, self._length = Tokenizer.from_str(tokenizer), length
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(length)
        self.feature_names_in_, self._told = list(columns), False

    def transform(self, cells: pd.DataFrame) -> np.ndarray:
        """A token of a pair's second text has a half added."""
        rows = cells.fillna("").astype(str).to_numpy().tolist()
        found = self._tokenizer.encode_batch(
            [row[0] if len(row) == 1 else tuple(row) for row in rows]
        )
        ids = np.full((len(rows), self._length), -1, np.float32)
        for row, own in zip(ids, found, strict=True):
            row[: len(own.ids)] = np.add(own.ids, np.minimum(own.type_ids, 1) / 2)
        if (cut := sum(bool(own.overflowing) for own in found)) and not self._told:
            notice(f"{cut:,} text(s) are longer than {self._length} tokens, and are cut there.")
            self._told = True
        return ids


class TextClassifier(nn.Module):
    """Takes what `Tokens` gives, and pads only to the longest text of a batch."""

    def __init__(self, model: Any, typed: bool) -> None:
        super().__init__()
        self.transformer, self._typed = model, typed

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens[:, : max(1, int((tokens >= 0).sum(1).max()))]
        config, there = self.transformer.config, tokens >= 0
        ids = tokens.long().clamp(max=config.vocab_size - 1).where(there, config.pad_token_id)
        types = {"token_type_ids": (there & (tokens % 1 > 0)).long()} if self._typed else {}
        return self.transformer(input_ids=ids, attention_mask=there.long(), **types).logits


class Text(Estimator):
    tokens = True

    def __init__(self, model: Any, saved: dict[str, Any]) -> None:
        """`saved` is all but the weights. It travels with a run."""
        self.saved, model.config.use_cache = saved, False
        step = Tokens(saved["tokenizer"], saved["columns"], saved["length"])
        super().__init__((step, TextClassifier(model, saved["typed"])))
        self.name, self.continuous, self.suffix = type(model).__name__, False, "/"
        names = [model.config.id2label[at] for at in range(model.config.num_labels)]
        self.classes = names if len(names) > 1 and names[0] != "LABEL_0" else None

    def categories(self, columns: Sequence[str]) -> dict[str, Sequence[Any]]:
        return {}

    def to_bytes(self) -> bytes:
        return json.dumps({"transformers": self.saved}).encode()

    def save(self, network: Any, folder: Path) -> None:
        """As a folder for `from_pretrained`."""
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(self.saved["tokenizer"]),
            model_max_length=self.saved["length"],
            model_input_names=[
                "input_ids",
                *["token_type_ids"] * self.saved["typed"],
                "attention_mask",
            ],
            **self.saved["special"],
        )
        with _quietly():
            network.transformer.save_pretrained(folder)
            tokenizer.save_pretrained(folder)


def from_pretrained(name: str, columns: Sequence[str] | None) -> Text:
    """It runs no code of the model's own, and reads weights only from safetensors or with torch's
    weights-only loader.
    """
    if not columns or len(columns) > 2:
        raise InputError("Name the column of text with --text, or two for pairs of texts.")
    with _quietly(), blaming(f"{name} could not be loaded", "It must classify text."):
        model, loaded = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        saved = {"tokenizer": tokenizer.backend_tokenizer.to_str(), "columns": list(columns)}
    if missing := sorted(loaded["missing_keys"]):
        raise InputError(
            f"{name} has no trained weights for {listing(missing, 3)}, so it is no classifier yet. "
            "Fine-tune it, and give the folder that save_pretrained() writes."
        )
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):
        raise InputError(
            f"{name} has no tokenizer. Save it there with tokenizer.save_pretrained()."
        )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if model.config.pad_token_id is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    positions = getattr(model.config, "max_position_embeddings", _MOST_TOKENS)
    saved["length"] = min(tokenizer.model_max_length, positions, _MOST_TOKENS)
    saved["typed"] = "token_type_ids" in tokenizer("a")
    saved["special"] = {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)}
    saved["config"] = json.loads(model.config.to_json_string(use_diff=False)) | {
        "_name_or_path": ""
    }
    return Text(model, saved)


def from_saved(saved: dict[str, Any]) -> Text:
    """Without its weights. A run may be a stranger's, so it names no code and no download."""
    known = {
        k: v for k, v in saved["config"].items() if k != "auto_map" and "implementation" not in k
    }
    with _quietly():
        config = transformers.AutoConfig.for_model(**known)
        build = transformers.AutoModelForSequenceClassification.from_config
        return Text(build(config, trust_remote_code=False).float(), saved)
