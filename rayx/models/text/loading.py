"""Loading a transformers classifier or a PEFT adapter, without running code that comes with it.

Weights are read from safetensors, or with torch's weights-only loader.
"""

import copy
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import find_adapter_config_file

from rayx.core.errors import InputError, blaming, listing

_CLASSIFIER = transformers.AutoModelForSequenceClassification
_NO_LIMIT = 10**9
"""A tokenizer that has no limit gives a larger number than this for it."""
_MERGE = "Use an adapter that peft's merge_and_unload() takes, such as LoRA."


@contextmanager
def quietly() -> Iterator[None]:
    """Silence transformers' warnings and progress bars in this block."""
    logs = transformers.logging
    level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logs.set_verbosity(level)
        if bars:
            logs.enable_progress_bar()


def load(name: str) -> tuple[Any, Any]:
    """The fp32 model and the tokenizer of a folder or a hub id. An adapter gives a PeftModel."""
    with quietly(), blaming(f"{name} could not be loaded", "It must classify text."):
        if file := find_adapter_config_file(name):
            return _with_adapter(name, json.loads(Path(file).read_text("utf-8")))
        model, untrained = _classifier(name)
        _refuse_untrained(name, untrained, "Fine-tune it, and give the folder that it is saved in.")
        return model, _tokenizer(name)


def _classifier(name: str, **options: Any) -> tuple[Any, set[str]]:
    """The model, and the names of its weights that were not loaded and so are random."""
    model, loaded = _CLASSIFIER.from_pretrained(
        name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32, **options
    )
    resized = (key if isinstance(key, str) else key[0] for key in loaded["mismatched_keys"])
    return model.float().eval(), {*loaded["missing_keys"], *resized}


def _refuse_untrained(name: str, keys: Iterable[str], cure: str) -> None:
    if missing := sorted(keys):
        raise InputError(
            f"{name} has no trained weights for {listing(missing, 3)}, so it is no classifier yet. "
            + cure
        )


def _tokenizer(name: str, **options: Any) -> Any:
    cure = "Save it there with tokenizer.save_pretrained()."
    with blaming(f"{name} has no tokenizer that loads", cure):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, trust_remote_code=False, **options
        )
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer. {cure}")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(
            f"The {type(tokenizer).__name__} of {name} is written in Python, and a run stores no "
            "code. rayx needs a fast tokenizer: one that saves a tokenizer.json."
        )
    return tokenizer


def _has(name: str, file: str) -> bool:
    found = transformers.utils.cached_file(
        name,
        file,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return found is not None


def _with_adapter(name: str, about: Mapping[str, Any]) -> tuple[Any, Any]:
    if not find_spec("peft"):
        raise InputError(f"{name} is a PEFT adapter, which needs peft: pip install peft")
    import peft

    if about.get("megatron_config"):
        raise InputError(f"{name} is an adapter for Megatron, which names code to import.")
    adapter = peft.PeftConfig.from_pretrained(name)
    if adapter.is_prompt_learning or adapter.is_adaption_prompt or about["peft_type"] == "XLORA":
        raise InputError(
            f"{name} is an adapter of the type {about['peft_type']}, which cannot be merged into "
            f"its model's weights. {_MERGE}"
        )
    base, version = _base_of(name, about), {"revision": about.get("revision") or "main"}
    weights = peft.load_peft_weights(name, device="cpu")
    shapes = {
        key.removeprefix("base_model.model.").replace(".base_layer.", "."): value.shape
        for key, value in weights.items()
    }
    cure = "Correct base_model_name_or_path in its adapter_config.json."
    with blaming(f"{base}, the base model of {name}, could not be loaded", cure):
        source, options = (name, {}) if _has(name, "config.json") else (base, version)
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False, **options)
        if (count := _outputs_in(shapes, config)) != config.num_labels:
            config.problem_type, config.num_labels = None, count
            config.id2label = {at: f"LABEL_{at}" for at in range(count)}
            config.label2id = {label: at for at, label in config.id2label.items()}
        model, untrained = _classifier(base, config=config, ignore_mismatched_sizes=True, **version)
    cure = "Train the adapter with task_type='SEQ_CLS', and name those layers in modules_to_save."
    _refuse_untrained(name, untrained - shapes.keys(), cure)
    own = _has(name, "tokenizer_config.json")
    tokenizer = _tokenizer(name, config=config) if own else _tokenizer(base, **version)
    embedding = model.get_input_embeddings().weight
    key = next(key for key, value in model.named_parameters() if value is embedding)
    added = len(tokenizer) if about.get("trainable_token_indices") else 0
    if (size := shapes[key][0] if key in shapes else max(added, len(embedding))) != len(embedding):
        model.resize_token_embeddings(size, mean_resizing=False)
    with blaming(f"The adapter in {name} does not fit its base model, {base}"):
        adapted = peft.PeftModel.from_pretrained(model, name, torch_device="cpu")
        taken = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    spare = {key for key in weights if key not in taken and ".lora_" in key}
    if odd := sorted(spare | (taken.keys() - weights.keys())):
        raise InputError(
            f"The adapter in {name} does not fit its base model, {base}: only one of them has "
            f"{listing(odd, 3)}."
        )
    return adapted.float().eval(), tokenizer


def _base_of(name: str, about: Mapping[str, Any]) -> str:
    """A relative path may start here, at the adapter's folder or at the one above it."""
    if not (base := about.get("base_model_name_or_path")):
        raise InputError(
            f"{name} names no base model. Set base_model_name_or_path in its adapter_config.json."
        )
    places = (start / Path(base).expanduser() for start in (Path(), Path(name), Path(name).parent))
    return next((str(place) for place in places if (place / "config.json").is_file()), base)


def _outputs_in(shapes: Mapping[str, torch.Size], config: Any) -> int:
    """The number of outputs, which an adapter shows only by the shape of the head that it saved."""
    heads = []
    for count in (2, 3):
        other = copy.deepcopy(config)
        other.num_labels = count
        with torch.device("meta"):
            heads.append(_CLASSIFIER.from_config(other, trust_remote_code=False).state_dict())
    keys = [key for key, value in heads[0].items() if value.shape != heads[1][key].shape]
    return next((shapes[key][0] for key in keys if key in shapes), config.num_labels)


def merged(model: Any, name: str) -> Any:
    """The plain transformers model, with an adapter added to its weights if it has one."""
    if isinstance(model, transformers.PreTrainedModel):
        return model
    kind = model.active_peft_config.peft_type.value
    with quietly(), blaming(f"The {kind} adapter in {name} cannot be merged", _MERGE):
        return model.merge_and_unload().eval()


def most_tokens(model: Any, tokenizer: Any) -> int | None:
    """The tokenizer's limit, or the size of the model's table of positions if that is less."""
    config, limits = model.config.get_text_config(), [tokenizer.model_max_length]
    rotary = any(getattr(config, name, None) for name in ("rope_parameters", "rope_theta"))
    listed = any(name.endswith("position_ids") for name, _ in model.named_buffers())
    if (listed or not rotary) and getattr(config, "position_biased_input", True):
        size = getattr(config, "max_position_embeddings", 0) or getattr(config, "max_seq_len", 0)
        # RoBERTa and its kin count positions from just after the id of their padding token.
        unused = [
            module.padding_idx + 1
            for name, module in model.named_modules()
            if name.endswith("position_embeddings")
            and getattr(module, "padding_idx", None) is not None
        ]
        limits.append(size - max(unused, default=0))
    return min((int(limit) for limit in limits if 0 < limit < _NO_LIMIT), default=None)


def describe_config(model: Any) -> dict[str, Any]:
    """The model's configuration as plain JSON values, for `from_config`."""
    return _harmless(json.loads(model.config.to_json_string(use_diff=False)))


def from_config(config: Mapping[str, Any]) -> Any:
    """A model with random weights."""
    with quietly():
        built = transformers.AutoConfig.for_model(**_harmless(config))
        return _CLASSIFIER.from_config(built, trust_remote_code=False).float().eval()


def _harmless(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run may be a stranger's, so its configuration names no code, download or local path."""
    return {
        key: _harmless(value) if isinstance(value, dict) and key != "label2id" else value
        for key, value in config.items()
        if key not in ("auto_map", "_name_or_path") and "implementation" not in key
    }
