import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayx import InputError
from rayx.core.feedback import collect_notices
from rayx.data import Cut, Split, complete_splits, read_data
from rayx.data.splitting import cut
from support import blobs

DATA = read_data({"train": blobs(300), "test": blobs(100, seed=1)})


@given(st.lists(st.integers(0, 3), min_size=2, max_size=200), st.floats(0, 1), st.integers(0, 99))
def test_a_cut_is_a_stratified_partition(labels, share, seed):
    labels = np.array(labels)
    count = int(np.clip(share * len(labels), 1, len(labels) - 1))
    part, rest = cut(Split.checked(np.zeros((len(labels), 1)), labels, "train"), count, seed)
    assert sorted([*part.rows, *rest.rows]) == list(range(len(labels)))
    expected = np.bincount(labels, minlength=4) * count / len(labels)
    assert np.abs(np.bincount(part.labels, minlength=4) - expected).max() <= 2


def test_when_rayx_trains_validation_is_cut_from_train():
    splits = complete_splits(DATA, Cut.for_training(DATA, seed=3), seed=0)
    assert (splits.val.source, len(splits.train), len(splits.val), len(splits.test)) == (
        "train",
        240,
        60,
        100,
    )
    assert not set(splits.train.ids) & set(splits.val.ids)


def test_for_outside_weights_it_is_cut_from_test_with_a_notice():
    with collect_notices() as notices:
        splits = complete_splits(DATA, None, seed=0)
    assert (splits.val.source, len(splits.train), len(splits.val)) == ("test", 300, 50)
    assert not set(splits.val.ids) & set(splits.test.ids)
    assert "cut from test" in notices[0]


def test_weights_trained_on_other_data_count_as_outside_weights():
    other = Cut.for_training(read_data(blobs(300, seed=5)), seed=0)
    assert complete_splits(DATA, other, seed=0).val.source == "test"


def test_a_train_split_that_was_used_whole_is_never_cut_later():
    with_val = read_data({"train": blobs(300), "test": blobs(100, seed=1)}, val=blobs(40, seed=2))
    assert complete_splits(DATA, Cut.for_training(with_val, seed=0), seed=0).val.source == "test"


def test_outside_weights_need_held_out_data():
    with pytest.raises(InputError, match="--test"):
        complete_splits(read_data(blobs(30)), None, seed=0)


def test_train_cannot_be_passed_as_validation():
    with pytest.raises(InputError, match="val split is the same data as train"):
        complete_splits(read_data(blobs(30), val=blobs(30)), None, seed=0)


def test_validation_samples_taken_from_train_are_refused():
    x, y = blobs(60)
    with pytest.raises(InputError, match="100% of the val samples are also in train"):
        complete_splits(read_data((x, y), val=(x[:9], y[:9]), test=blobs(9, seed=1)), None, seed=0)
