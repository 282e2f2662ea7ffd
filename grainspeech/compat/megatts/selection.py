"""The filters of the original loader, each counted."""

import functools
import random
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from grainspeech.base.errors import GrainspeechError
from grainspeech.base.options import Natural, NonNegative, checked
from grainspeech.batching.base import Indices
from grainspeech.compat.megatts.durations import StoredSeconds
from grainspeech.compat.megatts.symbols import clean
from grainspeech.corpus.corpus import Corpus, corpus_of, view_of
from grainspeech.corpus.views.selection import Picked, Selection
from grainspeech.corpus.views.view import SECOND, View
from grainspeech.fields.examples import Examples
from grainspeech.store.column_tables import read_texts

Mask = NDArray[np.bool_]
_TICK = 0.01
_ORIGINAL_SEED = 1234


class Selected(Corpus):
    """What `select` returns. `dropped` counts the examples left out for each reason, the first that applies."""

    def __init__(self, view: View, dropped: dict[str, int]) -> None:
        self._view, self.dropped = view, dropped


@checked
def select(
    corpus: Corpus,
    *,
    min_text_len: Natural = 1,
    max_text_len: Natural = 800,
    text_unit: Literal["characters", "symbols"] = "characters",
    min_wav_len: NonNegative = 1.0,
    max_wav_len: NonNegative = 18.0,
    arrays: Sequence[str] = ("w2v", "mel", "pitch", "dur"),
    check_alignment: bool | str = False,
    header_bytes: Natural = 0,
    original_order: bool = False,
) -> Selected:
    """The examples that have audio and every array, are within the limits, and have more frames than text.

    Args:
      text_unit: What the text limits count: the characters of the raw text, or the symbols after cleaning.
      min_wav_len: Seconds, included, as is `max_wav_len`.
      arrays: Those that an example must have.
      check_alignment: Drop examples whose durations are over 0.04 s off the audio or 0.06 s off `w2v`. Given text,
        only those whose `path` contains it; the original has "zhvoice".
      header_bytes: The original takes durations from file sizes. 44 counts a plain WAV header as it does.
      original_order: Shuffle as the original does, so that `samplers.VITS` gives its very batches.

    >>> gs.tts.select(gs.Corpus("corpora/voice"), arrays=["mel", "dur"]).dropped["duration"]
    0
    """
    view = view_of(corpus)
    if view.time.is_edited or SECOND in view.partners or "corpus" in view.extra_keys:
        raise GrainspeechError("tts.select takes whole examples of a corpus, not windows, pairs or a Mix.")

    def seconds(view: View, indices: Indices) -> NDArray[np.float64]:
        spans = view.spans(indices)
        return (spans["frames"] + header_bytes / 2) / spans["rate"]

    def text_lengths(view: View, indices: Indices) -> Indices:
        texts = (text or "" for text in read_texts(view, "text", indices))
        return np.array([len(text if text_unit == "characters" else clean(text)) for text in texts])

    @functools.cache
    def stored_seconds(view: View) -> StoredSeconds:
        return StoredSeconds(
            Examples(corpus_of(Selection.where(view, functools.partial(_has, "dur", view), ""))), "dur"
        )

    def is_aligned(view: View, indices: Indices) -> Mask:
        rows = view.rows(indices)
        durations = stored_seconds(view)
        # Summed from the left, as the original does.
        totals = np.array([np.append(0, durations.of(rows[i : i + 1])[2]).cumsum()[-1] for i in range(len(rows))])
        ticks = 2 * view.stores.spans(rows, "w2v")["frames"] - np.rint(totals / _TICK)
        paths = view.column("path", indices).to_pylist() if isinstance(check_alignment, str) else []
        is_spared = np.array([str(check_alignment) not in (path or "") for path in paths] or False)
        return is_spared | ((np.abs(seconds(view, indices) - totals) <= 0.04) & (np.abs(ticks) <= 6))

    checks: dict[str, Callable[[View, Indices], Mask]] = {
        "no audio": lambda view, indices: view.spans(indices)["width"] > 0,
        "text length": lambda view, indices: _within(text_lengths(view, indices), min_text_len, max_text_len),
        **{f"no {name}": functools.partial(_has, name) for name in arrays},
        **({"misaligned": is_aligned} if check_alignment else {}),
        "duration": lambda view, indices: _within(seconds(view, indices), min_wav_len, max_wav_len),
        "more text than frames": lambda view, indices: (
            text_lengths(view, indices) < np.trunc(seconds(view, indices) / _TICK) // 2
        ),
    }
    dropped = {}
    for reason, check in checks.items():
        kept = Selection.where(view, functools.partial(check, view), f"tts.select: {reason}")
        view, dropped[reason] = kept, len(view) - len(kept)
        if original_order and reason == "no audio":
            order = list(range(len(view)))
            random.Random(_ORIGINAL_SEED).shuffle(order)
            view = Picked(view, np.array(order, np.int64), None, is_released=True)
    if not len(view):
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items() if count)
        raise GrainspeechError(
            f"tts.select leaves nothing of {view.stores} ({counts}). "
            "`grainspeech prepare` computes missing arrays, except dur, which is converted with --format tts."
        )
    return Selected(view, dropped)


def _within(values: NDArray[np.generic], low: float, high: float) -> Mask:
    return np.greater_equal(values, low) & np.less_equal(values, high)


def _has(name: str, view: View, indices: Indices) -> Mask:
    return view.stores.has_array(view.rows(indices), name)
