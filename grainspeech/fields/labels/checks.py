"""Warns, before the first batch, where a field would teach a label that nobody gave."""

from grainspeech.base.passes import warn
from grainspeech.clock.doubts import warn_of_flag
from grainspeech.clock.stored_turns import refuse_unreadable
from grainspeech.clock.turn_index import TurnIndex, whole_index
from grainspeech.clock.turn_tables import RowFlag
from grainspeech.corpus.columns.shown import transcripts_of
from grainspeech.corpus.views.channels import can_have_turns_by_channel
from grainspeech.corpus.views.view import View
from grainspeech.store.cache.writer import Writer
from grainspeech.supervisions.supervision import SUPERVISIONS, UNANNOTATED


def _warn_of(view: View, index: TurnIndex, *flags: RowFlag) -> None:
    waiting = list(flags)
    for rows, _ in view.stored_uses():
        waiting = [flag for flag in waiting if not warn_of_flag(view.stores, index, rows, flag)]


def _warn_of_unannotated(view: View, user: str) -> None:
    if UNANNOTATED not in view.stores.columns or view.is_all_annotated:
        return
    for indices in view.chunks():
        listed = transcripts_of(view, indices, view.clock(indices, None), is_repeated=True).unannotated()
        if found := next((pair for pair in zip(indices.tolist(), listed, strict=True) if pair[1]), None):
            index, (stretch, *_) = found
            warn(
                f"{user} takes audio that is not annotated for silence, as from {stretch.start:g} to {stretch.end:g} s "
                f"of example {view.id_of(index)!r}. Call annotated() on the corpus first."
            )
            return


def check_times(view: View, user: str) -> None:
    """Warns of doubtful supervisions, for a field that marks where they are."""
    if UNANNOTATED in view.stores.columns or SUPERVISIONS in view.stores.columns or len(view.stores.parts) > 1:
        if SUPERVISIONS in view.stores.columns:
            whole_index(view.stores)  # now, so that no batch waits for it
        view.cached("checks of turns", user, lambda writer: _check_times(view, user))


def _check_times(view: View, user: str) -> None:
    _warn_of_unannotated(view, user)
    if SUPERVISIONS not in view.stores.columns and len(view.stores.parts) == 1:
        return
    index = whole_index(view.stores)
    flags = {RowFlag.PAST_THE_END, RowFlag.LABEL_APART}
    for rows, _ in view.stored_uses():
        refuse_unreadable(view.stores, rows[index.has_flag(rows, RowFlag.UNREADABLE)])
        if not index.has_flag(rows, RowFlag.UNLABELLED).all():  # if none is labelled, all are meant to be speech
            flags.add(RowFlag.UNLABELLED)
    _warn_of(view, index, *sorted(flags))


def check_channels(view: View, channels: tuple[int, ...]) -> None:
    """Warns if the supervisions may not say which channel they are on, for a loader that keeps only some."""
    if not can_have_turns_by_channel(view):
        return
    index = whole_index(view.stores)
    _warn_of(view, index, RowFlag.UNKNOWN_CHANNELS)
    if 0 in channels:
        return
    for rows, _ in view.stored_uses():
        if warn_of_flag(view.stores, index, rows[~index.names_channels(rows)], RowFlag.ON_FIRST_CHANNEL):
            return


def check_text(view: View, user: str) -> None:
    """Warns of doubtful supervisions, for a field that gives what is said.

    An example that is a whole stored row has its own text, and needs no supervisions.
    """
    if view.time.cuts and SUPERVISIONS in view.stores.columns:
        index = whole_index(view.stores)

        def check(writer: Writer) -> None:
            _warn_of_unannotated(view, user)
            _warn_of(view, index, RowFlag.PAST_THE_END, RowFlag.TEXT_APART)

        view.cached("checks of words", user, check)
