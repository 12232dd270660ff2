import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rayx
from rayx.nas import NB201, Darts, Graph, Size
from rayx.nas.nb201 import EDGES, OPERATIONS
from rayx.nas.training import augment

seeds = st.integers(0, 2**32)
DARTS_V2 = (
    "Genotype(normal=[('sep_conv_3x3', 0), ('sep_conv_3x3', 1), ('sep_conv_3x3', 0), "
    "('sep_conv_3x3', 1), ('sep_conv_3x3', 1), ('skip_connect', 0), ('skip_connect', 0), "
    "('dil_conv_3x3', 2)], normal_concat=range(2, 6), reduce=[('max_pool_3x3', 0), "
    "('max_pool_3x3', 1), ('skip_connect', 2), ('max_pool_3x3', 1), ('max_pool_3x3', 0), "
    "('skip_connect', 2), ('skip_connect', 2), ('max_pool_3x3', 1)], reduce_concat=[2, 3, 4, 5])"
)


def millions(network):
    return sum(parameter.numel() for parameter in network.parameters()) / 1e6


def test_networks_have_their_published_sizes():
    assert millions(Darts().build(DARTS_V2, (3, 32, 32), 10, Size(36, 6))) == pytest.approx(
        3.349, abs=1e-3
    )
    # NAS-Bench-201's largest and smallest networks.
    for name, size in (("nor_conv_3x3", 1.532), ("skip_connect", 0.073)):
        network = NB201().build(NB201.text([name] * 6), (3, 32, 32), 10, Size(16, 5))
        assert millions(network) == pytest.approx(size, abs=1e-3)


@pytest.mark.parametrize("space", [NB201(), Darts()])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 7, 9), (1, 2, 2)])
def test_networks_take_any_image(space, shape):
    random = np.random.default_rng(0)
    for size in (Size(4, 1), Size(3, 2, 2)):
        assert space.build(space.sample(random), shape, 5, size)(torch.rand(3, *shape)).shape == (
            3,
            5,
        )


@given(seeds)
def test_a_mutation_changes_one_choice(seed):
    random = np.random.default_rng(seed)
    cell = NB201().sample(random)
    assert np.sum(np.array(NB201.parse(cell)) != NB201.parse(NB201().mutate(cell, random))) == 1
    cell = Darts().sample(random)
    child = Darts.parse(Darts().mutate(cell, random))
    assert np.sum(np.array(Darts.parse(cell)) != np.array(child)) == 1
    assert all(links[at][1] != links[at + 1][1] for links in child for at in range(0, 8, 2))


def plainly(operations, x):
    """A NAS-Bench-201 cell as it is defined, with a fixed function for each operation."""
    act = {
        "none": lambda v: 0.0,
        "skip_connect": lambda v: v,
        "nor_conv_1x1": np.sin,
        "nor_conv_3x3": lambda v: np.tanh(0.7 * v),
        "avg_pool_3x3": np.log1p,
    }
    nodes = [x, 0.0, 0.0, 0.0]
    for name, (start, end) in zip(operations, EDGES, strict=True):
        nodes[end] += act[name](nodes[start])
    return nodes[3]


def test_cells_with_one_key_compute_one_function():
    space, values, disconnected = NB201(), {}, 0
    for operations in itertools.product(OPERATIONS, repeat=6):
        graph, value = space.graph(space.text(operations)), plainly(operations, 0.3)
        assert abs(values.setdefault(graph.key, value) - value) < 1e-12
        assert graph.connected == (value != 0)
        disconnected += not graph.connected
    assert disconnected == 341  # As counted by Dong and Yang.
    assert len(values) <= 6466


def test_a_shared_operation_is_not_two_alike():
    shared = Graph.of(["input", "a", "b", "c", "output"], [(0, 1), (1, 2), (1, 3), (2, 4), (3, 4)])
    apart = Graph.of(
        ["input", "a", "a", "b", "c", "output"], [(0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 5)]
    )
    renumbered = Graph.of(
        ["input", "a", "c", "b", "output"], [(0, 1), (1, 2), (1, 3), (2, 4), (3, 4)]
    )
    assert apart.key != shared.key == renumbered.key


def test_darts_keys_ignore_the_order_of_inputs_and_of_independent_nodes():
    space, (normal, reduce) = Darts(), Darts.parse(DARTS_V2)
    key = space.graph(DARTS_V2).key
    assert space.graph(space.text([normal[1], normal[0], *normal[2:]], reduce)).key == key
    assert (
        space.graph(space.text([*normal[:2], *normal[4:6], *normal[2:4], *normal[6:]], reduce)).key
        == key
    )
    assert space.graph(space.text(reduce, normal)).key != key


def test_equivalent_cells_did_alike_in_the_published_table(outside_data):
    table = pd.read_csv(outside_data / "nas" / "nb201_cifar10.csv")
    by_key = table.groupby([NB201().graph(cell).key for cell in table["arch"]])["cifar10_val"]
    assert by_key.std().median() < table["cifar10_val"].std() / 25


@pytest.mark.parametrize(
    ("space", "cell", "message"),
    [
        (NB201, "|nor_conv_3x3~0|", "not a NAS-Bench-201 cell"),
        (NB201, NB201.text(["conv_3x3"] * 6), "Did you mean nor_conv_3x3"),
        (
            Darts,
            DARTS_V2.replace("('dil_conv_3x3', 2)", "('dil_conv_3x3', 5)"),
            "cannot read node 5",
        ),
        (Darts, DARTS_V2.replace("range(2, 6)", "[4, 5]"), "all four nodes"),
        (Darts, "__import__('os')", "not a DARTS genotype"),
    ],
)
def test_wrong_cells_are_named(space, cell, message):
    with pytest.raises(rayx.InputError, match=message):
        space.parse(cell)


@given(st.sampled_from([(NB201(), NB201.text(["none"] * 6)), (Darts(), DARTS_V2)]), st.data())
def test_a_damaged_cell_gives_a_graph_or_a_clear_error(pair, data):
    space, cell = pair
    at = data.draw(st.integers(0, len(cell)))
    damaged = cell[:at] + data.draw(st.text(max_size=4)) + cell[at + data.draw(st.integers(0, 4)) :]
    try:
        assert space.graph(damaged).key
    except rayx.InputError as error:
        assert str(error).endswith((".", "?"))


def test_augmentation_only_moves_and_blanks_pixels():
    torch.manual_seed(0)
    images = torch.arange(1.0, 257).reshape(1, 1, 16, 16).repeat(200, 1, 1, 1)
    shifted = augment(images, full=False)
    assert {int(v) for v in shifted[:, 0, 8, 8]} == {
        137 + 16 * r + c for r in range(-2, 3) for c in range(-2, 3)
    }
    full = augment(images, full=True)[:, 0, 8]
    steps = (full[:, 8] - full[:, 7])[(full[:, 7:9] > 0).all(1)]
    assert set(steps.tolist()) == {-1, 1}
    assert 0.1 < (full[:, 8] == 0).float().mean() < 0.3
