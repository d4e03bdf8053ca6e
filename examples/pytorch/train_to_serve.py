"""Trains two towers, and writes the checkpoint that serve.cpp reads: python train_to_serve.py FILE USER ITEM...

It prints what the quantized tables give for that user's key and that bag of items, as serve.cpp does.
"""

import argparse

import tbe_torch
import torch
from tbe_torch import Keys, Table

SAMPLES, ITEMS, FIRST_USER = 32, 50, 10**12


def train() -> tbe_torch.EmbeddingBags:
    """Each of 100 users likes one item."""
    bags = tbe_torch.EmbeddingBags([Table(1000, 4, "user", keys=Keys()), Table(ITEMS, 4, "item")], "adagrad", 0.1)
    for _ in range(100):
        users = torch.randint(100, (SAMPLES,))
        user, item = bags(torch.cat([FIRST_USER + users, users % ITEMS]), torch.arange(2 * SAMPLES + 1)).chunk(2, 1)
        torch.autograd.backward(-torch.cosine_similarity(user, item).sum())
    return bags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("ids", type=int, nargs="+")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    bags = train()
    bags.save(arguments.file)
    served = tbe_torch.QuantizedEmbeddingBags.from_float(bags, "int8")
    for value in served(torch.tensor(arguments.ids), torch.tensor([0, 1, len(arguments.ids)]))[0].tolist():
        print(f"{value:.9g}")


if __name__ == "__main__":
    main()
