"""Random batches, and the same lookups from nn.EmbeddingBag."""

import itertools

import torch
from torch import nn

TABLES = [(50, 8), (7, 3), (200, 20)]
FEATURES = [0, 2, 1, 2]
DIMS = [TABLES[table][1] for table in FEATURES]


def singles(keys, device="cpu"):
    """A bag for each key."""
    return torch.tensor(keys, device=device), torch.arange(len(keys) + 1, device=device)


def random_batch(samples, device, dtype=torch.int64):
    """`samples` is a count for all features, or one for each."""
    counts = [samples] * len(FEATURES) if isinstance(samples, int) else samples
    lengths = [torch.randint(5, (count,)) for count in counts]
    indices = [torch.randint(TABLES[t][0], (int(own.sum()),)) for t, own in zip(FEATURES, lengths, strict=True)]
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0)
    return torch.cat(indices).to(device, dtype), offsets.to(device, dtype)


class ReferenceBags(nn.Module):
    def __init__(self, bags, sparse=False):
        super().__init__()
        options = {"freeze": False, "mode": bags.pooling, "include_last_offset": True, "sparse": sparse}
        self.bags = nn.ModuleList(
            nn.EmbeddingBag.from_pretrained(table.detach().to(torch.float32, copy=True), **options)
            for table in bags.tables()
        )

    def tables(self):
        return [bag.weight.detach() for bag in self.bags]

    def forward(self, indices, offsets, weights=None, batch_sizes=None):
        sizes = batch_sizes or [[(len(offsets) - 1) // len(FEATURES)]] * len(FEATURES)
        starts = itertools.pairwise([0, *itertools.accumulate(map(sum, sizes))])
        pooled = []
        for table, (first, last) in zip(FEATURES, starts, strict=True):
            own = slice(int(offsets[first]), int(offsets[last]))
            own_weights = None if weights is None else weights[own]
            pooled.append(self.bags[table](indices[own], offsets[first : last + 1] - own.start, own_weights))
        if batch_sizes is None:
            return torch.cat(pooled, 1)
        blocks = [output.split(ranks) for output, ranks in zip(pooled, sizes, strict=True)]
        return torch.cat([block.flatten() for rank in zip(*blocks, strict=True) for block in rank])
