"""Warnings of labels that would be used as they are, and are probably not what the user means."""

import numpy as np

from grainspeech.base.passes import warn
from grainspeech.clock.turn_index import TurnIndex
from grainspeech.clock.turn_tables import RowFlag
from grainspeech.store.stores import Indices, Stores

# None names an example, so that Python shows each only once, however many examples are read.
_MESSAGES = {
    RowFlag.TEXT_APART: (
        "Some examples of {stores} have a text that cannot be shared out among their supervisions, which keep their "
        "own. Segments, windows and crops go by those. Correct the supervisions, or call with_column after segments()."
    ),
    RowFlag.LABEL_APART: (
        "with_column gave one speaker or other label to examples of {stores} with several in their supervisions, "
        "which keep their own. Segments, windows and crops go by those: call with_column after segments()."
    ),
    RowFlag.PAST_THE_END: (
        "Some examples of {stores} have all their supervisions past the end of their audio. The unit of start and "
        "duration is seconds: divide samples by the sample rate, or milliseconds by 1000."
    ),
    RowFlag.UNLABELLED: (
        "Some examples of {stores} have no supervisions, text or speaker, and count as speech from end to end. If "
        "they are noise, give them an empty list: noise.with_column('supervisions', [[]] * len(noise))."
    ),
    RowFlag.UNKNOWN_CHANNELS: (
        "Some supervisions of {stores} name a channel that their audio does not have, so they count for every "
        "channel. A channel is a whole number, counted from 0: the two sides of a call are 0 and 1."
    ),
    RowFlag.UNREADABLE_GAPS: (
        "Some examples of {stores} count as annotated from end to end, because their `unannotated` is no list of "
        "objects with a start and a duration in seconds, such as [{{'start': 2.5, 'duration': 1}}]."
    ),
    RowFlag.ON_FIRST_CHANNEL: (
        "All supervisions of {stores} name the first channel, as RTTM, STM and Lhotse do where none is meant. So they "
        "count for every channel. If that is right, store them with no channel."
    ),
}


def warn_of_flag(stores: Stores, index: TurnIndex, rows: Indices, flag: RowFlag) -> bool:
    """Warns if any of these stored rows has the flag, and says whether it did."""
    is_found = bool(np.any(index.has_flag(rows, flag)))
    if is_found:
        warn(_MESSAGES[flag].format(stores=stores))
    return is_found
