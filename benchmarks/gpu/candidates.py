"""The constants that tune.py tries, and how a choice of them is written in C++."""

import re
from itertools import groupby
from typing import NamedTuple

# Values other than the default, for members of tbe::CudaTuning's nested structs.
VALUES = {
    "Lookup": {
        "block_threads": [64, 128],
        "resident_threads": [768, 1536],
        "lanes_per_bag": [16],
        "rows_in_flight": [4],
        "ids_in_flight": [2],
    },
    "QuantizedLookup": {
        "block_threads": [128],
        "resident_threads": [768],
        "rows_in_flight": [4],
        "codes_per_lane": [4],
    },
    "ShortBags": {"bags_in_flight": [2, 8], "max_mean_length": [0, 1, 6], "max_length": [12]},
    "SequenceLookup": {"block_threads": [128], "chunks_in_flight": [2, 8]},
    "BagGrid": {"mean_feature_multiple": [1, 4]},
    "Grid": {"waves": [2, 64]},
    "Plan": {"items_per_warp": [128, 1024], "small_batch": [0, 1024]},
    "Pieces": {"terms_in_flight": [4, 16]},
    "Reduce": {"block_threads": [128], "max_dim": [128], "terms_in_flight": [2, 8], "min_rows_per_group": [1]},
    "WideReduce": {"block_threads": [128], "columns_per_lane": [8], "terms_in_flight": [1, 4]},
}

# The structs whose values each kind of pass depends on.
STRUCTS = {
    "forward": {"Grid", "BagGrid", "ShortBags", "Lookup"},
    "sequence": {"Grid", "SequenceLookup"},
    "lookup": {"Grid", "BagGrid", "ShortBags", "QuantizedLookup"},
    "backward": {"Grid", "Plan", "Pieces", "Reduce", "WideReduce"},
}


class Setting(NamedTuple):
    struct: str
    member: str
    value: int

    def __str__(self) -> str:
        return f"{self.struct}::{self.member}={self.value}"


# What differs from the default, in order.
Candidate = tuple[Setting, ...]
DEFAULT: Candidate = ()


def standard_settings() -> list[Setting]:
    members = ((struct, member) for struct, own in VALUES.items() for member in own)
    return [Setting(struct, member, value) for struct, member in members for value in VALUES[struct][member]]


def parse_setting(text: str) -> Setting:
    found = re.fullmatch(r"(\w+)::(\w+)=(\d+)", text)
    if not found or found[1] not in VALUES:
        raise ValueError(f"'{text}' is not STRUCT::MEMBER=NUMBER, with one of the structs {', '.join(VALUES)}")
    return Setting(found[1], found[2], int(found[3]))


def as_struct(candidate: Candidate) -> str:
    lines = ["struct MyTuning : tbe::CudaTuning {"]
    for struct, settings in groupby(sorted(candidate), lambda setting: setting.struct):
        lines.append(f"  struct {struct} : tbe::CudaTuning::{struct} {{")
        lines += [f"    static constexpr int {setting.member} = {setting.value};" for setting in settings]
        lines.append("  };")
    return "\n".join([*lines, "};"])
