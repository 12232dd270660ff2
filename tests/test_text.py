"""Text models, held to transformers' own tokenizer and forward pass. They are made here, small."""

import numpy as np
import pandas as pd
import pytest
import torch

import rayx

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "a", "very", "none"]


def reviews(rows=300):
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS[4:], random.integers(1, 12))) for _ in range(rows)]
    liked = [int(text.count("good") + random.normal(0, 0.5) > text.count("bad")) for text in texts]
    return pd.DataFrame({"review": texts, "title": texts[::-1], "label": liked})


def saved(kind, folder):
    own = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]")
    )
    own.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    names, columns = ["input_ids", "attention_mask"], ["review"]
    if kind == "bert":
        own.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        names, columns = ["input_ids", "token_type_ids", "attention_mask"], ["review", "title"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, pad_token="[PAD]", unk_token="[UNK]", model_input_names=names
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "max_position_embeddings": 32, "vocab_size": len(WORDS)}
    config = transformers.AutoConfig.for_model(kind, **sizes, pad_token_id=0)
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    table, optimiser = reviews(), torch.optim.Adam(model.parameters(), 5e-3)
    batch = tokenizer(*(list(table[c]) for c in columns), padding=True, return_tensors="pt")
    for _ in range(40):
        optimiser.zero_grad()
        model(**batch, labels=torch.tensor(table.label)).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return columns


@torch.no_grad()
def probabilities(folder, rows):
    """One text at a time, so with no padding."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = [model(**tokenizer(*row, return_tensors="pt")).logits for row in rows.to_numpy()]
    return torch.cat(logits).softmax(1).numpy()


@pytest.mark.parametrize(("kind", "depth"), [("bert", 3), ("gpt2", 2), ("gpt2", "all")])
def test_a_witness_is_a_model_that_transformers_loads(kind, depth, tmp_path):
    columns, table = saved(kind, tmp_path / "model"), reviews()
    table.to_csv(tmp_path / "reviews.csv", index=False)
    options = {"text": columns, "depth": depth, "limit": 3, "steps": 2, "ranges": False}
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
    for model, text, cause in [
        (tmp_path / "model", None, "with --text"),
        (tmp_path / "model", "sentence", r"lacks the column\(s\) sentence"),
        (tmp_path / "base", "review", "no classifier yet"),
        ("mlp", "review", "--text is for"),
    ]:
        with pytest.raises(rayx.InputError, match=cause):
            rayx.contest(model, reviews(), tmp_path / "run", text=text)
