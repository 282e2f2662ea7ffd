"""Loads the sidecars of a TTS filelist, frames first. Nothing in them is run."""

import json
import pickle
import re
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError, import_extra
from grainspeech.compat.megatts.symbols import TONELESS, symbol_of
from grainspeech.formats.entries.entry import Source
from grainspeech.remote.mirror import open_file

_SILENCES = {"", "sil", "sp", "<eps>"}


def _numbers(values: Any, is_right: bool, expected: str) -> NDArray[np.float32]:
    if not is_right or not values.size or values.dtype.kind not in "fiu":
        raise BadEntryError(
            f"it holds {values.dtype} of shape {tuple(values.shape)}, and should hold numbers of shape {expected}"
        )
    if not np.isfinite(values).all():
        raise BadEntryError("it holds NaN or infinite values")
    return values if values.dtype == np.float16 else values.astype(np.float32, copy=False)


def _npy(source: Source) -> NDArray[Any]:
    with open_file(source.path) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _w2v(source: Source) -> NDArray[Any]:
    torch = import_extra("torch", "tts", "Reading .hw2v.pt files")
    try:
        with open_file(source.path) as file:
            tensor = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        tensor = None
    if not isinstance(tensor, torch.Tensor):
        raise BadEntryError("it is not a saved tensor, and nothing else is unpickled")
    values = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()
    return _numbers(values, values.ndim == 3 and len(values) == 1, "(1, channels, frames)")[0].T


def _mel(source: Source) -> NDArray[Any]:
    values = _npy(source)
    return _numbers(values, values.ndim == 2, "(bins, frames)").T


def _pitch(source: Source) -> NDArray[Any]:
    values = _npy(source)
    return _numbers(values, values.ndim == 1, "(values,)")


def _durations(source: Source) -> NDArray[np.float64]:
    values = _npy(source)
    count = len(json.loads(source.detail))
    if values.ndim != 2 or len(values) != count:
        raise BadEntryError(
            f"it has shape {values.shape}, and should have a row for each of the text's {count} symbols, "
            f"with that symbol's seconds in the last column, as in shape ({count}, 1)"
        )
    seconds = values[:, -1].astype(np.float64)
    if not (np.isfinite(seconds) & (seconds >= 0)).all():
        raise BadEntryError("a duration is negative or not a number")
    return seconds


def _phones(path: str) -> list[tuple[float, str]]:
    """Each interval's end and label."""
    from praatio import textgrid

    with open_file(path) as source, tempfile.NamedTemporaryFile() as copy:  # praatio takes only a local path
        copy.write(source.read())
        copy.flush()
        grid = textgrid.openTextgrid(copy.name, includeEmptyIntervals=True, reportingMode="silence")
    names = [name for name in grid.tierNames if re.search(r"\bphones?$", name.strip().lower())]
    if len(names) != 1:
        raise BadEntryError(f"it needs one tier called phones, and has {', '.join(grid.tierNames) or 'none'}")
    phones: list[tuple[float, str]] = []
    for start, end, label in grid.getTier(names[0]).entries:
        if start > (phones[-1][0] if phones else 0):  # a gap is silence
            phones.append((start, ""))
        phones.append((end, label.strip()))
    return phones


def _textgrid(source: Source) -> NDArray[Any]:
    """The phones must be the text's. Silence goes to the first pause or mark at its place, or else to a neighbour."""
    tokens: list[str] = json.loads(source.detail)
    ends = np.zeros(len(tokens))
    place = 0

    def is_pause(at: int) -> bool:
        return at < len(tokens) and (tokens[at] in TONELESS | _SILENCES or not any(map(str.isalpha, tokens[at])))

    for end, label in _phones(source.path):
        if label in _SILENCES or label in TONELESS:
            if is_pause(place):
                place += 1
        else:
            while is_pause(place) and tokens[place] != label:
                place += 1
            if place == len(tokens) or symbol_of(label) != symbol_of(tokens[place]):
                expected = repr(tokens[place]) if place < len(tokens) else "ended"
                raise BadEntryError(f"the phone that ends at {end:g} s is {label!r}, where the text has {expected}")
            place += 1
        if place:
            ends[place - 1] = end
    if left := [tokens[at] for at in range(place, len(tokens)) if not is_pause(at)]:
        raise BadEntryError(f"its phones end before the text's {left[0]!r}")
    return np.round(np.diff(np.maximum.accumulate(ends), prepend=0), 8)


SIDECARS: dict[str, Callable[[Source], NDArray[Any]]] = {
    "w2v": _w2v,
    "mel": _mel,
    "pitch": _pitch,
    "durations": _durations,
    "textgrid": _textgrid,
}
