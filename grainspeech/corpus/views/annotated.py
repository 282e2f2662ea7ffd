"""A view in which each annotated stretch of an example is an example. It holds a few numbers for each."""

import math

from grainspeech.base.errors import GrainspeechError
from grainspeech.clock.transcripts import Transcripts
from grainspeech.corpus.views.parts import ListedPart, ListedParts
from grainspeech.corpus.views.view import View
from grainspeech.supervisions.supervision import UNANNOTATED, gaps_between


class AnnotatedView(ListedParts):
    """The annotated stretches of each example. One that is not annotated on some channel is left out of all."""

    noun = stored_kind = "annotated"

    def __init__(self, parent: View, first_example: int) -> None:
        super().__init__(parent, first_example)
        if parent.time.is_random:
            raise GrainspeechError("annotated() cannot follow crop(), whose examples change every epoch. Crop last.")
        if UNANNOTATED in parent.unstored_columns:
            raise GrainspeechError(f"annotated() needs {UNANNOTATED!r} for whole examples. Call with_column on those.")
        self.is_all_annotated = True
        self._list_parts("annotated()")

    def _parts_of(self, transcripts: Transcripts, lengths: list[int], rates: list[float]) -> list[list[ListedPart]]:
        if UNANNOTATED not in self.stores.columns:
            return [[ListedPart(0, length, False)] for length in lengths]
        listed = []
        for unannotated, length, rate in zip(transcripts.unannotated(), lengths, rates, strict=True):
            regions = gaps_between([(stretch.start, stretch.end) for stretch in unannotated], length / rate)
            # They are rounded inwards, so that no sample of one is unannotated.
            parts = [(math.ceil(start * rate - 1e-3), math.floor(end * rate + 1e-3)) for start, end in regions]
            listed.append([ListedPart(start, end, start > 0) for start, end in parts if start < end])
        return listed
