"""Levels with a head of linear layers, in the section for networks."""

from __future__ import annotations

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.trained import decode_spline
from inr.models.frame import Frame
from inr.models.spline import HeadedSpline
from inr.splines.network import ACTIVATIONS, Activation

HEAD = blobs([blobs([b"head"])])
"""How the section starts: where another network has its name and sizes."""
_MOST_ACTIVATIONS = 65


def activation_table(model: HeadedSpline) -> np.ndarray:
    """float32 (activations, 2): the number of each function, and its parameter."""
    return np.array([(ACTIVATIONS.index(name), parameter) for name, parameter in model.activations], np.float32)


def read_activations(table: np.ndarray) -> list[Activation]:
    is_valid = table.ndim == 2 and table.shape[1] == 2 and np.isfinite(table).all()
    if not (is_valid and np.isin(table[:, 0], range(len(ACTIVATIONS))).all()):
        raise DamagedFile("an activation is of no known kind")
    found = [Activation(ACTIVATIONS[int(number)], parameter) for number, parameter in table.tolist()]
    if Activation("softplus", 0) in found:
        raise DamagedFile("a softplus has no slope")
    return found


def head_header(model: HeadedSpline) -> bytes:
    """What stands before the levels and matrices, which are as in the section for splines."""
    return HEAD + varints(len(model.activations)) + little_endian(activation_table(model), "f4")


def decode_head(payload: bytes, frame: Frame) -> HeadedSpline:
    reader = Reader(payload[len(HEAD) :])
    activations = read_activations(reader.array("f4", reader.number("the head's depth", 2, _MOST_ACTIVATIONS), 2))
    spline = decode_spline(payload[len(payload) - reader.remaining :], frame, activations)
    assert isinstance(spline, HeadedSpline)
    return spline
