"""Checks that tbe and FBGEMM compute the same thing. Each returns the relative difference of a lookup, or raises."""

import numpy as np
from numpy.typing import NDArray
from ours import Ours
from peers import Fbgemm, FbgemmServed


def require_close(what: str, ours: NDArray[np.float32], peer: NDArray[np.float32], tolerance: float) -> float:
    difference = float(np.linalg.norm(ours - peer) / np.linalg.norm(peer))
    if not difference <= tolerance:
        raise ValueError(f"{what} differs from FBGEMM's by {difference:.1e} of its norm, and may by {tolerance:.0e}")
    return difference


def check_training(ours: Ours, peer: Fbgemm) -> float:
    """A step moves the outputs little, so it is judged by their change, in which a lost update is the whole."""
    outputs = []
    for step in (True, False):
        ours.run(0, step)
        peer.run(0, step)
        outputs.append((ours.output()[: ours.output_size_of(0)], peer.output()))
    (our_before, peer_before), (our_after, peer_after) = outputs
    difference = require_close("a lookup", our_before, peer_before, 1e-4)
    # Padding counts in FBGEMM's mean square, and each side rounds 16-bit rows with random numbers of its own.
    if not peer.padded:
        tolerance = 5e-2 if ours.setup.variant == "fp16" else 1e-2
        require_close("the change that a step makes", our_after - our_before, peer_after - peer_before, tolerance)
    return difference


def check_served(ours: Ours, peer: FbgemmServed) -> float:
    """The tolerance leaves room for a decoder that works in half precision."""
    ours.run(0, step=False)
    peer.run(0)
    return require_close("a lookup", ours.output(), peer.output(), 5e-3)


def check_update(ours: Ours, peer: FbgemmServed) -> None:
    ours.backward(0)
    peer.run_update(0)
    if rows := peer.rows_that_differ(ours, 0):
        raise ValueError(f"{rows} rows differ from FBGEMM's after an update")
