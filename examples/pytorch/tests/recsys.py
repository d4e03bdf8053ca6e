"""Configs and batches for TorchRec's modules."""

import torch
import torchrec

KEYS = ["c", "unused", "a", "b"]


def bag_configs():
    return [
        torchrec.EmbeddingBagConfig(30, 24, "first", feature_names=["a", "b"]),
        torchrec.EmbeddingBagConfig(20, 24, "second", feature_names=["c", "a"], pooling=torchrec.PoolingType.MEAN),
    ]


def sequence_configs():
    return [
        torchrec.EmbeddingConfig(30, 24, name, feature_names=own)
        for name, own in (("first", ["a", "b"]), ("second", ["c"]))
    ]


def features(variable=False):
    sizes = [2, 1, 3, 4] if variable else [5] * 4
    lengths = torch.randint(4, (sum(sizes),))
    options = {}
    if variable:
        inverse = torch.stack([torch.arange(5) % size for size in sizes])
        options = {"stride_per_key_per_rank": [[size] for size in sizes], "inverse_indices": (KEYS, inverse)}
    return torchrec.KeyedJaggedTensor(KEYS, torch.randint(20, (int(lengths.sum()),)), lengths=lengths, **options)


def values_of(output):
    output = output.wait() if hasattr(output, "wait") else output
    return {
        name: own if isinstance(own, torch.Tensor) else own.values()
        for name, own in (output if isinstance(output, dict) else output.to_dict()).items()
    }


def train(module, batch):
    values = values_of(module(batch))
    (sum(own.square().sum() for own in values.values()) / 10).backward()
    return values
