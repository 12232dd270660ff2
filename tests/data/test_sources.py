import gzip
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, SubsetRandomSampler, TensorDataset

import rayx
from rayx import InputError
from rayx.data import Preprocess, read_data
from rayx.data.loans import synthetic_loans
from rayx.data.schema import ReadContext
from rayx.data.spool import Rows
from rayx.settings import InputSettings
from support import blobs

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 6, 5, 3), dtype=np.uint8)
LABELS = np.arange(12) % 3


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def write_idx(folder, suffix="", pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in (("train", slice(8)), ("t10k", slice(8, 12))):
        images, labels = idx(IMAGES[rows, ..., 0]), idx(LABELS[rows].astype(np.uint8))
        (folder / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(images))
        (folder / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(labels))


def test_npz_images_reach_the_model_channels_first_in_the_unit_range(tmp_path):
    np.savez(tmp_path / "a.npz", train_images=IMAGES, train_labels=LABELS[:, None])
    train = read_data(tmp_path / "a.npz").splits["train"]
    assert train.labels.tolist() == LABELS.tolist()
    expected = (IMAGES.transpose(0, 3, 1, 2) / 255 - 0.5) / np.array([1, 2, 4])[:, None, None]
    seen = Preprocess(mean=(0.5,), std=(1, 2, 4))(train.inputs)
    assert seen.numpy() == pytest.approx(expected, abs=1e-6)


def test_float_arrays_pass_unchanged():
    x, y = blobs(9)
    assert np.array_equal(Preprocess()(read_data((x, y)).splits["train"].inputs), x)


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".gz", gzip.compress), ("", gzip.compress)]
)
def test_idx_folders(tmp_path, suffix, pack):
    write_idx(tmp_path / "MNIST" / "raw", suffix, pack)
    splits = read_data(tmp_path).splits
    assert np.array_equal(splits["test"].inputs[:, 0], IMAGES[8:, ..., 0])
    assert splits["train"].labels.tolist() == LABELS[:8].tolist()


def test_a_cut_idx_file_is_named(tmp_path):
    write_idx(tmp_path, pack=lambda content: content[:-1])
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte .*does not hold"):
        read_data(tmp_path)


def test_two_data_sets_in_one_folder_are_not_mixed(tmp_path):
    write_idx(tmp_path / "MNIST")
    write_idx(tmp_path / "KMNIST")
    with pytest.raises(InputError, match="several data sets"):
        read_data(tmp_path)


def test_torchvision_sets_come_from_the_cache(tmp_path, monkeypatch):
    write_idx(tmp_path / "MNIST" / "raw")
    monkeypatch.setenv("RAYX_CACHE", str(tmp_path))
    assert np.array_equal(read_data("MNIST").splits["train"].inputs[:, 0], IMAGES[:8, ..., 0])


def test_medmnist_sets_come_from_the_cache(tmp_path, monkeypatch, outside_data):
    shutil.copy(outside_data / "images" / "breastmnist.npz", tmp_path)
    monkeypatch.setenv("RAYX_CACHE", str(tmp_path))
    data = read_data("breastmnist")
    assert [len(split) for split in data.splits.values()] == [546, 78, 156]
    assert data.class_names[0] == "malignant"


class Pictures(Dataset):
    classes = ("cat", "dog", "eel")

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return Image.fromarray(IMAGES[index]), int(LABELS[index])


def test_datasets_and_loaders_give_the_same_samples_as_arrays():
    x, y = blobs(10)
    tensors = TensorDataset(torch.tensor(x), torch.tensor(y))
    loader = DataLoader(tensors, batch_size=4, shuffle=True, drop_last=True)
    for source in (tensors, Subset(tensors, range(10)), loader):
        assert (
            read_data(source).splits["train"].fingerprint
            == read_data((x, y)).splits["train"].fingerprint
        )
    sampled = DataLoader(tensors, batch_size=2, sampler=SubsetRandomSampler([7, 2, 3]))
    assert np.array_equal(read_data(sampled).splits["train"].inputs, x[[2, 3, 7]])
    for options in ({"sampler": np.array([7, 2, 3])}, {"batch_sampler": [[7], [2, 3]]}):
        assert len(read_data(DataLoader(tensors, **options)).splits["train"]) == 3
    pictures = read_data({"train": Pictures()})
    assert np.array_equal(pictures.splits["train"].inputs, IMAGES.transpose(0, 3, 1, 2))
    assert pictures.class_names == ("cat", "dog", "eel")


def test_a_function_in_a_file_may_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour_of_data.py").write_text("COUNT = 7")
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom neighbour_of_data import COUNT\n"
        "def splits():\n"
        "    return [({'a': np.ones((n, 2)), 'b': np.ones(n)}, np.zeros(n)) for n in (COUNT, 3)]"
    )
    splits = read_data(f"{tmp_path}/mine.py:splits").splits
    assert (len(splits["train"]), splits["test"].sample_shape) == (7, {"a": (2,), "b": ()})
    with pytest.raises(InputError, match="Did you mean splits"):
        read_data(f"{tmp_path}/mine.py:split")


X = np.ones((4, 2))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            (np.array([[1, 2], [3, np.nan]]), np.arange(2)),
            "NaN or infinite values in 1 of 2 .* sample 1",
        ),
        ((X, np.full((4, 2), 0.5)), "2 labels for each sample"),
        ((X, np.array([0, 1, -1, 1])), "out of range"),
        ((X, np.array([0, 1, 0.5, 1])), "not whole numbers"),
        ((X, np.array([0, 1, np.nan, 1])), "labels hold NaN"),
        ((X, np.array([None] * 4)), "not an array of numbers"),
        ((X, np.array([0, 1, 0])), "4 inputs but 3 labels"),
        ({"trian": (X, np.zeros(4))}, "Did you mean train"),
        ("mnsit", "Did you mean mnist"),
        ("nowhere/data.npz", "no file or folder"),
    ],
)
def test_bad_data_is_named(source, message):
    with pytest.raises(InputError, match=message):
        read_data(source)


def test_objects_in_an_npz_are_not_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", train_images=np.array([{}, {}]), train_labels=[0, 1])
    with pytest.raises(InputError, match="does not unpickle"):
        read_data(tmp_path / "a.npz")


@pytest.mark.slow
def test_a_large_parquet_file_is_read_in_parts_to_the_same_samples(tmp_path, monkeypatch):
    loans = synthetic_loans(70_000).assign(
        split=np.resize(["train", "train", "val", "test"], 70_000)
    )
    loans.loc[[69_001, 69_005], ["job", "outcome"]] = "pilot", "disputed"
    loans.loc[[40_001, 40_003], ["outcome", "income"]] = None
    loans.to_parquet(file := tmp_path / "loans.parquet")
    options = {"label": "outcome", "id_column": "applicant", "split_column": "split"}
    context = ReadContext(InputSettings.parse(**options))
    for limit in ("parquet.MOST_CELLS", "parquet._SAMPLED_CELLS", "spool.MOST_BYTES"):
        monkeypatch.setattr(f"rayx.data.{limit}", 10_000)
    parts = read_data(file, context=context)
    whole = read_data(loans, context=replace(context, schema=parts.schema, task=parts.task))
    assert "disputed" in parts.class_names and "pilot" in parts.schema["categories"]["job"]
    for name, split in parts.splits.items():
        assert isinstance(split.inputs, Rows) and split.ids == whole.splits[name].ids
        assert split.fingerprint == whole.splits[name].fingerprint
        assert np.array_equal(split.rows, whole.splits[name].rows)
    trained = rayx.train("linear", file, tmp_path / "run", epochs=1, lr=0.02, **options)
    assert trained.test_accuracy > 0.72
    assert rayx.contest("linear", file, tmp_path / "c", weights=trained.out, limit=1).cases == 1
