"""A transformers model that classifies text, with its tokenizer."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rayx.core.errors import InputError, blaming, listing, plural
from rayx.core.feedback import notice
from rayx.core.rule import DecisionRule
from rayx.models.model import TableModel
from rayx.models.text import loading
from rayx.models.text.loading import quietly
from rayx.models.text.network import PADDINGS, TextClassifier, gap, own_logits, vocabulary_of
from rayx.models.text.tokens import Texts, Tokens, describe_tokenizer, texts_in
from rayx.runs import upgrade

_TASKS = {
    "single_label_classification": "classification",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
_CHECKED_ROWS, _MADE_UP_SIZES = 6, (3, 5, 9, 24)
_TOLERANCE, _ROUNDING = 1e-3, 1e-4


class Text(TableModel):
    """A text classifier: its own outputs, and a network on token rows that is held to them."""

    family, tokens, suffixes = "hf", True, ("/",)

    def __init__(self, model: Any, saved: Mapping[str, Any], tokenizer: Any = None) -> None:
        """`saved` is all but the weights, and travels with a run. Without the user's own
        `tokenizer`, the model is one rebuilt from a run, whose weights are in the run.
        """
        self._saved, self.own, self._tokenizer = saved, model, tokenizer
        self._tokens, self._network = Tokens(saved), _network_of(model, saved, saved["padding"])
        self._longest_checked = 0
        config = model.config
        config.use_cache = config.get_text_config().use_cache = False
        self.name = type(model).__name__
        self.names, self.columns = list(saved["columns"]), list(saved["columns"])
        self.width = len(saved["columns"])
        self.task = _TASKS.get(config.problem_type)
        labels = [str(config.id2label[at]) for at in range(config.num_labels)]
        named = len(labels) > 1 and labels != [f"LABEL_{at}" for at in range(len(labels))]
        self.classes = labels if named else None

    def movable(self) -> TextClassifier:
        return self._network

    def with_weights(self, network: Any) -> "Text":
        return Text(network.transformer, self._saved, self._tokenizer)

    def __call__(self, cells: pd.DataFrame) -> np.ndarray:
        """The network's inputs, (samples, width). Long texts make the rows wider: see `Tokens`."""
        texts = self._texts(cells)
        with quietly(), blaming(f"The tokenizer of the {self.name} cannot take these texts"):
            tokens = self._tokens(texts)
            if self._tokenizer is not None:
                self._tokens.check(self._tokenizer, texts, tokens)
        if (largest := int(tokens.max(initial=0))) >= (known := vocabulary_of(self.own)):
            raise InputError(
                f"The tokenizer gives the token {largest:,}, but the {self.name} has embeddings "
                f"for only {known:,}. Save the model with the tokenizer that it was trained with."
            )
        if self._tokenizer is not None:
            self._check_network(texts, tokens)
        return tokens

    def outputs(self, rows: pd.DataFrame) -> np.ndarray:
        """From its own tokenizer and forward pass, for one row at a time."""
        return self._own_logits(self._texts(rows))

    def _texts(self, rows: pd.DataFrame) -> Texts:
        if missing := [name for name in self._saved["columns"] if name not in rows]:
            raise InputError(
                f"The table lacks {plural(len(missing), 'column')}: {listing(missing)}."
            )
        return texts_in(rows[self._saved["columns"]])

    def _own_logits(self, texts: Texts) -> np.ndarray:
        if not texts:
            return np.empty((0, self.own.config.num_labels))
        with quietly(), blaming(f"The {self.name} cannot take these texts"):
            tokenizer = self._tokens.tokenizer() if self._tokenizer is None else self._tokenizer
            return own_logits(self.own, self._tokens.encoded_by(tokenizer, texts))

    def _check_network(self, texts: Texts, tokens: np.ndarray) -> None:
        """On a few rows from the shortest to the longest, unless a longer one has been checked."""
        lengths = (tokens >= 0).sum(1)
        if lengths.max(initial=0) <= self._longest_checked:
            return
        places = np.unique(np.linspace(0, len(texts) - 1, _CHECKED_ROWS).astype(int))
        rows = lengths.argsort(kind="stable")[places]
        theirs = self._own_logits([texts[row] for row in rows])
        if not np.isfinite(theirs).all():
            raise InputError(f"The {self.name} returns NaN or infinite logits. Check its weights.")
        # The shortest and the longest share a batch, since padding has the most effect there.
        batches = np.unique([0, len(rows) - 1]), np.arange(1, len(rows) - 1)
        ours = np.empty_like(theirs)
        with quietly(), blaming(f"The {self.name} cannot take these texts in one batch"):
            for batch in filter(len, batches):
                ours[batch] = self._network.logits(tokens[rows[batch]])
        if not gap(ours, theirs) <= _TOLERANCE:
            raise InputError(
                f"rayx does not reproduce this {self.name}: in a batch, its logits differ by up "
                f"to {abs(ours - theirs).max():.2g} from those of each text alone. Its output "
                "depends on the padding, on chance, or on more than the tokens and their types."
            )
        self._longest_checked = int(lengths.max())

    def to_bytes(self) -> bytes:
        """All but the weights, as JSON whose `transformers` entry `from_saved` takes."""
        return json.dumps({"transformers": self._saved}).encode()

    def export(
        self, network: Any, folder: Path, rule: DecisionRule, rows: Sequence[pd.DataFrame]
    ) -> None:
        """As a folder for `from_pretrained`. It is tried on made-up texts, in place of `rows`."""
        taken = folder.is_file() or (folder.exists() and any(folder.iterdir()))
        if taken or folder.suffix in (".pt2", ".safetensors"):
            raise InputError(f"A text model is exported as a new folder, and {folder} is none.")
        if rule.threshold is not None:
            notice(f"The folder holds no threshold. Apply {rule.threshold:g} yourself.")
        above = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        with (
            quietly(),
            blaming(f"{folder} cannot be written"),
            tempfile.TemporaryDirectory(prefix=".rayx-", dir=above) as draft,
        ):
            network.transformer.save_pretrained(draft)
            self._tokens.tokenizer().save_pretrained(draft)
            try:
                self._check_folder(network, draft)
            except InputError as error:
                cause = str(error).replace(draft, "It")
                raise InputError(
                    f"Loaded back, the exported model is not the member, so {folder} is not "
                    f"written. {cause}"
                ) from error
            folder.mkdir(parents=True, exist_ok=True)
            for file in list(Path(draft).iterdir()):
                file.replace(folder / file.name)

    def _check_folder(self, network: TextClassifier, folder: str) -> None:
        model, tokenizer = loading.load(folder)
        vocabulary = vocabulary_of(model)
        texts = self._tokens.made_up(_MADE_UP_SIZES, vocabulary)
        hard = [*self._tokens.made_up([2 * (self._saved["length"] or 1)], vocabulary), *texts]
        for special in self._saved["special"].values():
            hard.append([f" {text} {special} {text} " for text in texts[0]])
        self._tokens.check(tokenizer, hard, self._tokens(hard, quiet=True))
        ours = network.logits(self._tokens(texts, quiet=True))
        theirs = own_logits(model, self._tokens.encoded_by(tokenizer, texts))
        if not gap(ours, theirs) <= _TOLERANCE:
            raise InputError(f"Its logits differ by up to {abs(ours - theirs).max():.2g}.")


def _network_of(model: Any, saved: Mapping[str, Any], padding: str) -> TextClassifier:
    return TextClassifier(model, saved["types"] if saved["typed"] else None, padding).eval()


def from_pretrained(name: str, columns: Sequence[str] | None) -> Text:
    """The model or PEFT adapter in a folder or on the hub, for the text in those `columns`."""
    if not columns or len(columns) > 2:
        raise InputError("Name the column of text with --text, or two for pairs of texts.")
    model, tokenizer = loading.load(name)
    with quietly(), blaming(f"{name} fails on text from its own tokenizer"):
        saved = describe_tokenizer(tokenizer, columns, loading.most_tokens(model, tokenizer))
        vocabulary = vocabulary_of(model)
        fillers = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        saved["blank"] = [next(at for at in fillers if at is not None and at < vocabulary)]
        tokens = Tokens(saved)
        texts = tokens.made_up(_MADE_UP_SIZES, vocabulary)
        tokens.check(tokenizer, texts, rows := tokens(texts, quiet=True))
        samples = tokens.encoded_by(tokenizer, texts)
        theirs = own_logits(model, samples)
        plain = loading.merged(model, name)
        if plain is not model and not gap(own_logits(plain, samples), theirs) <= _TOLERANCE:
            raise InputError(f"Merging the adapter in {name} changes the model's outputs.")
        saved["padding"] = _padding_for(plain, saved, rows, theirs)
        saved["config"] = loading.describe_config(plain)
        return Text(plain, saved, tokenizer)


def _padding_for(model: Any, saved: Mapping[str, Any], rows: np.ndarray, alone: np.ndarray) -> str:
    """The first way of padding under which a batch gives the logits of each text `alone`.

    The tokenizer's padding_side need not be that: padding on the left moves GPT-2's positions.
    """
    for padding in PADDINGS[:-1]:
        with suppress(Exception):  # A model that fails on a batch takes its texts one by one.
            if gap(_network_of(model, saved, padding).logits(rows), alone) <= _ROUNDING:
                return padding
    return PADDINGS[-1]


def from_saved(saved: Mapping[str, Any]) -> Text:
    """The model that `Text.to_bytes` wrote, without its weights."""
    return Text(loading.from_config(saved["config"]), upgrade.text_model(saved))
