"""Text models, held to transformers' own tokenizer and forward pass. They are made here, small."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import rayx
from rayx.core.rule import DecisionRule

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
text = pytest.importorskip("rayx.models.kinds.text")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "a", "very", "none"]
ENCLOSED = "[CLS] $A [SEP]"
TEXTS = ["good", "a very good film " * 6 + "bad", "bad [SEP] a film", "none a", "very bad [SEP]"]
ROWS = pd.DataFrame({"review": TEXTS, "title": ["a", "bad film", "none", "good good", "film"]})


def reviews(rows=300):
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS[4:], random.integers(1, 12))) for _ in range(rows)]
    liked = [int(own.count("good") + random.normal(0, 0.5) > own.count("bad")) for own in texts]
    return pd.DataFrame({"review": texts, "title": texts[::-1], "label": liked})


def tokenizer_with(template=None, pair="$A $B:1", *, typed=False, **settings):
    own = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]")
    )
    own.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if template:
        special = [("[CLS]", 2), ("[SEP]", 3)]
        own.post_processor = tokenizers.processors.TemplateProcessing(template, pair, special)
    names = ["input_ids", *["token_type_ids"] * typed, "attention_mask"]
    settings = {"pad_token": "[PAD]", "unk_token": "[UNK]", "eos_token": "[SEP]"} | settings
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, model_input_names=names, **settings
    )


def model_of(kind, **changes):
    small = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes = small | {"vocab_size": len(WORDS), "initializer_range": 0.3}
    sizes |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    usual = sizes | {"intermediate_size": 32, "max_position_embeddings": 32}
    decoder = usual | {"num_key_value_heads": 2, "head_dim": 8}
    vision = small | {"image_size": 28, "patch_size": 14, "intermediate_size": 16}
    options = {
        **dict.fromkeys(("llama", "qwen3", "mistral", "gemma2"), decoder),
        "gemma3": {"text_config": decoder, "vision_config": vision, "mm_tokens_per_image": 4},
        "xlnet": sizes | {"d_model": 16, "n_head": 2, "d_inner": 16},
        "t5": sizes | {"d_kv": 8, "d_ff": 16, "num_layers": 1, "decoder_start_token_id": 0},
        "bart": usual | {"decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16},
    }.get(kind, usual)
    config = transformers.AutoConfig.for_model(kind, **options | changes)
    torch.manual_seed(0)
    return transformers.AutoModelForSequenceClassification.from_config(config).eval()


def opened(model, tokenizer, folder, columns=("review",)):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return text.from_pretrained(str(folder), columns)


def trained(model, tokenizer, columns):
    table, optimiser = reviews(), torch.optim.Adam(model.parameters(), 5e-3)
    batch = tokenizer(*(list(table[c]) for c in columns), padding=True, return_tensors="pt")
    for _ in range(40):
        optimiser.zero_grad()
        model(**batch, labels=torch.tensor(table.label)).loss.backward()
        optimiser.step()
    return model


def saved(kind, folder):
    tokenizer, columns = tokenizer_with(), ["review"]
    if kind == "bert":
        tokenizer = tokenizer_with(ENCLOSED, "[CLS] $A [SEP] $B:1 [SEP]:1", typed=True)
        columns = ["review", "title"]
    trained(model_of(kind, initializer_range=0.02), tokenizer, columns).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return columns


@torch.no_grad()
def logits_of(model, tokenizer, rows, **cut):
    """One text at a time, so with no padding."""
    each = (tokenizer(*row, truncation=True, return_tensors="pt", **cut) for row in rows.to_numpy())
    return torch.cat([model(**batch).logits for batch in each])


def probabilities(folder, rows):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return logits_of(model, tokenizer, rows).softmax(1).numpy()


@torch.no_grad()
def assert_gives(logits, own, rows, folder):
    """When it is opened, when it is rebuilt from a run, and when it is exported from that."""
    expected = logits.softmax(1).numpy()
    again = text.from_saved(json.loads(own.to_bytes())["transformers"])
    again.movable().load_state_dict(own.movable().state_dict())
    for each in (own, again):
        np.testing.assert_allclose(each.outputs(rows), logits, atol=1e-4)
        np.testing.assert_allclose(each.movable()(torch.tensor(each(rows))), logits, atol=1e-4)
    again.export(again.movable(), folder / "exported", DecisionRule(), [])
    np.testing.assert_allclose(probabilities(folder / "exported", rows), expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "depth"), [("bert", 3), ("gpt2", 2), ("gpt2", "all")])
def test_a_witness_is_a_model_that_transformers_loads(kind, depth, tmp_path):
    columns, table = saved(kind, tmp_path / "model"), reviews()
    table.to_csv(tmp_path / "reviews.csv", index=False)
    options = {"text": columns, "depth": depth, "limit": 3, "steps": 2, "ranges": False}
    options["unseen"] = True
    found = rayx.contest(tmp_path / "model", tmp_path / "reviews.csv", tmp_path / "run", **options)
    run = rayx.open_run(found.out)
    test = table.iloc[run.record.samples("test")["row"]][columns]
    ours = np.exp(run.reference.log_probs())
    np.testing.assert_allclose(ours, probabilities(tmp_path / "model", test), atol=1e-5)
    assert [answer["sample"] for answer in found.answers] == list(test.review[:3])
    assert any(
        "mlp.c_fc" in name or "intermediate" in name for name in run.manifest["search"]["sites"]
    )

    (tmp_path / "model").rename(tmp_path / "gone")
    rayx.export(found.out, tmp_path / "witness", member=0)
    theirs = probabilities(tmp_path / "witness", test)
    np.testing.assert_allclose(np.exp(run.members[0].log_probs()), theirs, atol=1e-4)
    assert (theirs.argmax(1) != ours.argmax(1))[:3].any()
    rayx.predict(found.out, test, tmp_path / "new.csv", member=0)
    assert list(pd.read_csv(tmp_path / "new.csv").prediction) == list(theirs.argmax(1))


def test_mistakes_are_named(tmp_path):
    saved("bert", tmp_path / "model")
    transformers.AutoModel.from_pretrained(tmp_path / "model").save_pretrained(tmp_path / "base")
    for model, column, cause in [
        (tmp_path / "model", None, "with --text"),
        (tmp_path / "model", "sentence", r"lacks 1 column that the model takes: sentence"),
        (tmp_path / "base", "review", "no classifier yet"),
        ("mlp", "review", "--text is for"),
    ]:
        with pytest.raises(rayx.InputError, match=cause):
            rayx.contest(model, reviews(), tmp_path / "run", text=column)


@pytest.mark.parametrize(
    "kind",
    [
        *("roberta", "modernbert", "bart", "t5", "llama", "xlnet", "gemma3", "fnet"),
        *("deberta-v2", "albert", "electra", "opt", "qwen3", "mistral", "gemma2"),
    ],
)
def test_each_architecture_gives_its_own_outputs(kind, tmp_path):
    model, tokenizer, rows = model_of(kind), tokenizer_with(ENCLOSED), ROWS[["review"]]
    own = opened(model, tokenizer, tmp_path)
    assert_gives(logits_of(model, tokenizer, rows), own, rows, tmp_path)


@pytest.mark.parametrize(
    ("template", "settings", "config"),
    [
        (None, {"truncation_side": "left", "model_max_length": 6}, {}),
        (None, {"padding_side": "left"}, {}),
        (None, {"split_special_tokens": True}, {}),
        (None, {"pad_token": "[SEP]"}, {"pad_token_id": 3}),
        ("$A [SEP]", {"pad_token": None}, {"pad_token_id": None}),
    ],
)
def test_a_tokenizers_settings_hold(template, settings, config, tmp_path):
    model, tokenizer = model_of("gpt2", **config), tokenizer_with(template, **settings)
    own, rows = opened(model, tokenizer, tmp_path), ROWS[["review"]]
    assert_gives(logits_of(model, tokenizer, rows), own, rows, tmp_path)
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    assert {name: getattr(exported, name) for name in settings} == settings


def test_pairs_keep_every_token_type(tmp_path):
    pair = "[CLS]:4 $A:2 [SEP]:0 $B:1 [SEP]:3"
    tokenizer = tokenizer_with(ENCLOSED, pair, typed=True, model_max_length=9)
    model = model_of("bert", type_vocab_size=5)
    own = opened(model, tokenizer, tmp_path, ["review", "title"])
    assert_gives(logits_of(model, tokenizer, ROWS), own, ROWS, tmp_path)


@pytest.mark.parametrize(("kind", "length"), [("bert", 32), ("roberta", 31), ("llama", None)])
def test_a_text_is_cut_only_where_the_positions_end(kind, length, tmp_path):
    model, tokenizer = model_of(kind), tokenizer_with(ENCLOSED)
    rows = pd.DataFrame({"review": ["good", "a bad film " * 20 + "good"]})
    own = opened(model, tokenizer, tmp_path)
    assert_gives(logits_of(model, tokenizer, rows, max_length=length), own, rows, tmp_path)


@pytest.mark.parametrize(
    ("problem", "task"),
    [
        ("single_label_classification", "classification"),
        ("multi_label_classification", "multilabel"),
        ("regression", "regression"),
        (None, None),
    ],
)
def test_the_configuration_names_the_task_and_the_classes(problem, task, tmp_path):
    names, tokenizer = ["toxic", "insult", "spam"], tokenizer_with(ENCLOSED)
    model = model_of("bert", problem_type=problem, id2label=dict(enumerate(names)))
    own = opened(model, tokenizer, tmp_path)
    assert (own.task, own.classes) == (task, names)
    expected = logits_of(model, tokenizer, ROWS[["review"]])
    np.testing.assert_allclose(own.outputs(ROWS), expected, atol=1e-5)


def test_texts_that_the_model_cannot_take_are_refused(tmp_path):
    tokenizer = tokenizer_with()
    tokenizer.add_tokens(["superb"])
    own = opened(model_of("gpt2"), tokenizer, tmp_path / "added")
    with pytest.raises(rayx.InputError, match=r"token 10, but .* embeddings for only 10"):
        own(pd.DataFrame({"review": ["a superb film"]}))
    tokenizer = tokenizer_with(model_max_length=10**4)
    model = model_of("bert", max_position_embeddings=64)
    model.bert.embeddings.position_embeddings.weight.data[40:] = torch.nan
    own = opened(model, tokenizer, tmp_path / "broken")
    with pytest.raises(rayx.InputError, match="returns NaN"):
        own(pd.DataFrame({"review": ["good"] * 50 + ["bad " * 50] + ["a film"] * 50}))


def test_a_model_whose_padding_shows_only_on_long_texts_is_refused(tmp_path):
    """Beyond its positions, dynamic RoPE rescales a whole batch for the longest text in it."""
    rope = {"rope_type": "dynamic", "factor": 8.0, "rope_theta": 100.0}
    own = opened(model_of("llama", rope_parameters=rope), tokenizer_with(), tmp_path)
    with pytest.raises(rayx.InputError, match="depends on the padding"):
        own(pd.DataFrame({"review": ["a very good film", "a bad film " * 40]}))


def test_a_tokenizer_in_python_is_refused(tmp_path):
    with pytest.raises(rayx.InputError, match=r"ByT5Tokenizer .* is written in Python"):
        opened(model_of("t5"), transformers.ByT5Tokenizer(), tmp_path)


def test_a_row_that_the_tokenizer_treats_in_python_is_refused(tmp_path):
    """Code Llama's tokenizer rearranges a text around <FILL_ME>."""
    vocabulary = {piece: at for at, piece in enumerate(["<unk>", "<s>", "</s>", "▁", *"abcdefgh"])}
    tokenizer = transformers.CodeLlamaTokenizer(vocab=vocabulary, merges=[])
    own = opened(model_of("llama", vocab_size=len(tokenizer)), tokenizer, tmp_path)
    rows = pd.DataFrame({"review": ["a b"] * 20 + ["a <FILL_ME> b"] + ["b a a"] * 20})
    with pytest.raises(rayx.InputError, match="other input_ids for 'a <FILL_ME> b'"):
        own(rows)


def test_an_export_that_is_not_the_member_leaves_nothing(tmp_path):
    own = opened(model_of("bert"), tokenizer_with(ENCLOSED), tmp_path / "model")
    own.movable().transformer.bert.pooler.activation = torch.nn.ReLU()  # No file records this.
    with pytest.raises(rayx.InputError, match=r"not the member.*logits differ"):
        own.export(own.movable(), tmp_path / "new" / "member", DecisionRule(), [])
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_model_stored_without_the_tokenizers_settings_opens():
    model, tokenizer = model_of("bert"), tokenizer_with(ENCLOSED, typed=True)
    stored = {"tokenizer": tokenizer.backend_tokenizer.to_str(), "columns": list(ROWS)}
    stored |= {"length": 12, "typed": True, "special": {"pad_token": "[PAD]"}}
    own = text.from_saved(stored | {"config": json.loads(model.config.to_json_string(False))})
    own.movable().load_state_dict(
        {f"transformer.{key}": value for key, value in model.state_dict().items()}
    )
    expected = logits_of(model, tokenizer, ROWS, max_length=12)
    np.testing.assert_allclose(own.movable().logits(own(ROWS)), expected, atol=1e-4)


def adapted(kind, folder, config, **changes):
    """On a base model that has no classifier, with weights that are not those it starts from."""
    peft = pytest.importorskip("peft")
    model_of(kind).base_model.save_pretrained(folder / "base")
    tokenizer_with(ENCLOSED).save_pretrained(folder / "base")
    build = transformers.AutoModelForSequenceClassification.from_pretrained
    model = peft.get_peft_model(build(folder / "base", **changes), config(peft)).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    model.save_pretrained(folder / "adapter")
    return model


def lora(peft, **options):
    return peft.LoraConfig(**{"task_type": "SEQ_CLS", "r": 2} | options)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("bert", lambda peft: lora(peft, modules_to_save=["pooler"])),
        ("llama", lambda peft: lora(peft, use_dora=True, target_modules="all-linear")),
        ("bert", lambda peft: peft.IA3Config(task_type="SEQ_CLS")),
    ],
)
def test_an_adapter_gives_its_own_outputs(kind, config, tmp_path):
    model, rows = adapted(kind, tmp_path, config, num_labels=3), ROWS[["review"]]
    own = text.from_pretrained(str(tmp_path / "adapter"), ["review"])
    assert_gives(logits_of(model, tokenizer_with(ENCLOSED), rows), own, rows, tmp_path)


def test_an_adapter_keeps_the_configuration_beside_it(tmp_path):
    names = {"id2label": {0: "spam", 1: "toxic"}, "problem_type": "multi_label_classification"}
    adapted("bert", tmp_path, lora, **names).config.save_pretrained(tmp_path / "adapter")
    own = text.from_pretrained(str(tmp_path / "adapter"), ["review"])
    assert (own.task, own.classes) == ("multilabel", ["spam", "toxic"])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            lambda peft: peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2),
            "PROMPT_TUNING, which cannot be merged",
        ),
        (lambda peft: lora(peft, task_type=None), "no trained weights for classifier.bias"),
    ],
)
def test_an_adapter_that_is_no_whole_classifier_is_refused(config, cause, tmp_path):
    adapted("bert", tmp_path, config)
    with pytest.raises(rayx.InputError, match=cause):
        rayx.contest(tmp_path / "adapter", reviews(), tmp_path / "run", text="review")


def test_an_adapters_run_needs_neither_folder_and_takes_longer_texts(tmp_path):
    tokenizer, run = tokenizer_with(ENCLOSED), tmp_path / "run"
    model = adapted("llama", tmp_path, lambda peft: lora(peft, target_modules="all-linear"))
    trained(model, tokenizer, ["review"]).save_pretrained(tmp_path / "adapter")
    table, new = reviews(), pd.DataFrame({"review": ["good", "a film " * 300 + "bad", "bad a"]})
    table.loc[299, "review"] = "very " * 600 + "good"
    for name, rows in (("train", table[:100]), ("val", table[100:200]), ("test", table[200:])):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    held_out = {name: tmp_path / f"{name}.csv" for name in ("val", "test")}
    options = {"text": "review", "depth": 3, "limit": 1, "steps": 2, "ranges": False}
    rayx.contest(tmp_path / "adapter", tmp_path / "train.csv", run, **held_out, **options)
    for name in ("adapter", "base"):
        (tmp_path / name).rename(tmp_path / f"{name}-gone")

    assert rayx.resume(run, limit=6)["cases"] == 6
    found, test = rayx.open_run(run), table[200:][["review"]]
    expected = logits_of(model, tokenizer, test).softmax(1)
    np.testing.assert_allclose(np.exp(found.reference.log_probs()), expected, atol=1e-4)
    rayx.export(run, tmp_path / "witness", member=0)
    theirs = probabilities(tmp_path / "witness", test)
    np.testing.assert_allclose(np.exp(found.members[0].log_probs()), theirs, atol=1e-4)
    assert (theirs.argmax(1) != expected.numpy().argmax(1))[:6].any()
    rayx.predict(run, new, tmp_path / "new.csv", member=0)
    predicted = pd.read_csv(tmp_path / "new.csv")[["p_0", "p_1"]]
    np.testing.assert_allclose(predicted, probabilities(tmp_path / "witness", new), atol=1e-3)


def test_without_samples_no_sentence_is_kept(tmp_path):
    columns, table = saved("bert", tmp_path / "model"), reviews()
    options = {"text": columns, "limit": 2, "steps": 1, "ranges": False, "unseen": True}
    run = rayx.contest(tmp_path / "model", table, tmp_path / "run", samples=False, **options).out
    rayx.analyze(run, report=tmp_path / "run" / "report.html")
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    written = "".join(
        pd.read_parquet(file).to_csv() if file.suffix == ".parquet" else str(file.read_bytes())
        for file in files
    )
    sentences = [text for text in table.review if len(text.split()) > 3]
    assert sentences and not [text for text in sentences if text in written]
