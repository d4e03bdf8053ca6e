"""Random models, trained with random mixes of PyTorch's habits, beside the same models of PyTorch's own modules."""

import os

import pytest
from habits import check_habits
from ranks import assert_ranks_agree, run_on_ranks

LENGTH = 8 if os.environ.get("TBE_FULL") == "ON" else 1


@pytest.mark.parametrize("seed", range(40 * LENGTH))
def test_eager(seed):
    check_habits(seed)


@pytest.mark.parametrize("seed", range(1000, 1000 + 2 * LENGTH))
def test_in_graphs(seed):
    check_habits(seed, compiles=True)


def on_each_rank(rank, ranks):
    for seed in range(2000, 2000 + 10 * LENGTH):
        model = check_habits(seed, compiles=seed % 20 == 19)
        assert_ranks_agree(*model.state_dict().values())


def test_under_ddp():
    run_on_ranks(2, on_each_rank)


def test_under_ddp_on_three_ranks():
    run_on_ranks(3, on_each_rank)
