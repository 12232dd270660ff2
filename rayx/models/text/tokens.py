"""Texts as rows of numbers, made by a tokenizer that a run can store without any code."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import transformers
from tokenizers import Tokenizer

from rayx.core.errors import InputError, plural
from rayx.core.feedback import notice
from rayx.core.memory import check_fits

Texts = Sequence[Sequence[str]]
"""For each sample one text, or a pair."""
Encoded = Mapping[str, list[int]]
"""One sample's `input_ids`, and whatever else its tokenizer returns."""

_USUAL_WIDTH, _AT_ONCE = 512, 1024
_SETTINGS = ("truncation_side", "padding_side", "split_special_tokens", "chat_template")


def texts_in(rows: pd.DataFrame) -> Texts:
    """An empty cell is an empty text."""
    return [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows.to_numpy(object)]


def describe_tokenizer(
    tokenizer: Any, columns: Sequence[str], length: int | None
) -> dict[str, Any]:
    """What `Tokens` needs to do the work of a transformers tokenizer, as plain JSON values."""
    example = tokenizer(*["a"] * len(columns))
    settings = {name: getattr(tokenizer, name, None) for name in _SETTINGS}
    return {
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "columns": list(columns),
        "length": length,
        "typed": "token_type_ids" in example,
        "types": max(example.get("token_type_ids") or [0]) + 1,
        "special": {k: v for k, v in tokenizer.special_tokens_map.items() if isinstance(v, str)},
        "settings": {name: value for name, value in settings.items() if value is not None},
    }


def type_scale(types: int) -> int:
    """A token is stored as id + type / scale. The scale is a power of two, so that is exact."""
    return max(2, 1 << (types - 1).bit_length())


class Tokens:
    """Gives each sample a row: id + type / `type_scale` for each of its tokens, and then −1s."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._saved, self._length, self._told = saved, saved["length"], set[str]()
        self._scale, settings = type_scale(saved["types"]), saved["settings"]
        self._backend = Tokenizer.from_str(saved["tokenizer"])
        self._backend.encode_special_tokens = settings.get("split_special_tokens", False)
        self._backend.no_padding()
        self._backend.no_truncation()
        if self._length:
            side = settings.get("truncation_side", "right")
            self._backend.enable_truncation(self._length, direction=side)

    def __call__(self, texts: Texts, *, quiet: bool = False) -> np.ndarray:
        """(samples, width). The width is 512, doubled until the longest text fits, and at most
        the model's limit. A model that could take 100,000 tokens then costs no more memory.
        """
        rows, cut, empty = [], 0, 0
        for start in range(0, len(texts), _AT_ONCE):
            part = [r[0] if len(r) == 1 else tuple(r) for r in texts[start : start + _AT_ONCE]]
            for found in self._backend.encode_batch(part):
                rows.append(self._row(found.ids, found.type_ids).astype(np.float32))
                cut, empty = cut + bool(found.overflowing), empty + (not found.ids)
        if cut and not quiet:
            self._tell(cut, f"had more than {self._length} tokens, and will be cut to that.")
        if empty and not quiet:
            self._tell(empty, "had no tokens, and will reach the model as one padding token.")
        width = max(_USUAL_WIDTH, 1 << (max(map(len, rows), default=1) - 1).bit_length())
        width = min(width, self._length or width)
        check_fits(4 * len(rows) * width, f"The text, with up to {width:,} tokens a row,")
        tokens = np.full((len(rows), width), -1, np.float32)
        for target, row in zip(tokens, rows, strict=True):
            target[: len(row)] = row
        return tokens

    def _row(self, ids: Sequence[int], types: Sequence[int]) -> np.ndarray:
        if not ids:
            return np.array(self._saved["blank"], float)
        return np.add(ids, np.minimum(types, self._scale - 1) / self._scale)

    def _tell(self, count: int, what: str) -> None:
        if what not in self._told:
            notice(f"{plural(count, 'text')} {what}")
            self._told.add(what)

    def tokenizer(self) -> Any:
        """A tokenizer of transformers that makes these same tokens."""
        saved = self._saved
        backend = Tokenizer.from_str(saved["tokenizer"])
        backend.no_padding()
        backend.no_truncation()
        options = {k: v for k, v in saved["special"].items() if k.endswith("_token")}
        options |= {k: v for k, v in saved["settings"].items() if k in _SETTINGS}
        options |= {"model_max_length": self._length} if self._length else {}
        names = ["input_ids", *["token_type_ids"] * saved["typed"], "attention_mask"]
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, model_input_names=names, **options
        )

    def encoded_by(self, tokenizer: Any, texts: Texts) -> list[Encoded]:
        """What a tokenizer of transformers itself makes of each sample, without padding."""
        cut = {"truncation": True, "max_length": self._length} if self._length else {}
        samples: list[Encoded] = []
        blank = self._saved["blank"]
        for row in texts:
            if len(row) == 1:
                own = dict(tokenizer(row[0], **cut))
            else:  # Only in a batch does a pair stay one if its second text is empty.
                own = {name: v[0] for name, v in tokenizer([row[0]], [row[1]], **cut).items()}
            if not own["input_ids"]:
                own = {name: [int(name == "attention_mask")] * len(blank) for name in own}
                own["input_ids"] = blank
            samples.append(own)
        return samples

    def check(self, tokenizer: Any, texts: Texts, tokens: np.ndarray) -> None:
        """Refuses unless each row of `tokens` holds what `tokenizer` makes of its sample."""
        for sample, padded in zip(texts, tokens, strict=True):
            (own,), row = self.encoded_by(tokenizer, [sample]), padded[padded >= 0]
            ours = {"input_ids": row // 1}
            if self._saved["typed"]:
                ours["token_type_ids"] = row % 1 * self._scale
            for name, values in ours.items():
                if not np.array_equal(values, own.get(name, ())):
                    raise InputError(
                        f"The {type(tokenizer).__name__} gives other {name} for "
                        f"{' | '.join(sample)[:60]!r} than its tokenizer.json and settings do. "
                        "It does some of its work in Python, which a run cannot store."
                    )

    def made_up(self, sizes: Sequence[int], vocabulary: int) -> Texts:
        """Samples of about that many tokens in each column, drawn from ids below `vocabulary`."""
        random, count = np.random.default_rng(0), min(vocabulary, self._backend.get_vocab_size())

        def text(size: int) -> str:
            return self._backend.decode(random.integers(count, size=size).tolist()) or "a"

        return [[text(size) for _ in self._saved["columns"]] for size in sizes]
