"""The names and rules that exist only so that what a release stored keeps its meaning.

Loader states and view files hold some private names, and some defaults are those of an earlier release. The rest of the
package takes them from here, so it can be renamed and rearranged freely. Only add to this file.
"""

from typing import NamedTuple

RELEASE = "0.3.0.dev0"  # which new states and view files record
LAST_UNRECORDED_RELEASE = "0.2.0"  # what a state or a view file that records none is taken for

# A Mix's state names its plan, and holds the arguments of its `Deal` in this order.
BUCKET_MIX_PLAN = "BucketMix"
RUN_MIX_PLAN = "RunMix"  # followed by its run length in brackets
PACKED_MIX_PLAN = "PackedMix"
WHOLE_BATCH_MIX_PLAN = "WholeBatchMix"
DEAL_ARGUMENTS = ("items", "examples", "rows", "chances", "seed", "is_shuffled", "start", "drawn")

# A fingerprint describes each field and batching by its class and options. These private ones come from `from_nemo`.
# Each has the options that it adds to those of its public base class.
DESCRIBED_PRIVATE_CLASSES = {
    "NemoLabel": (),
    "PerRank": ("ranks",),
    "SignalByBatch": (),
    "RankBuckets": ("most_rows", "ranks"),
    "Bins2D": ("bins", "rows", "ranks"),
}

# A view file names each view's kind, and its constructor's arguments after the parent.
VIEW_ARGUMENTS = {
    "selection": ("bits", "description", "kinds"),
    "picked": ("indices", "description", "is_released"),
    "column": ("values",),
    "crop": ("seconds",),
    "speed": ("factor",),
    "join": ("seconds", "by"),
    "segments": ("max_seconds", "first_example"),
    "windows": ("seconds", "hop", "last", "normalize", "description", "first_example"),
    "partner": ("name", "same", "different", "source_indices", "source_length"),
    "pairs": ("pairs", "trials", "description"),
    "annotated": ("first_example",),
    "layer": ("layer",),
}

# Parts of a fingerprint that older states lack. They are compared only if the state has them.
OPTIONAL_FINGERPRINT_PARTS = ("functions", "draws", "lengths")

# Release 0.1.0 left `loader.map` to Grain, whose Orbax hook wrote the same state once for each process.
GRAIN_STATE_FILES = "process_0-of-*.json"


def could_make_in_first_release(kind: str | None, is_parent_edited: bool) -> bool:
    """Whether release 0.1.0 had a view of this kind, on a parent whose clock is or is not that of stored rows.

    `Mix` and `Packed` keep that release's order by default wherever it could have made the loader.
    """
    if kind in ("windows", "pairs"):
        return not is_parent_edited
    return kind in (None, "selection")


def crop_draw_name(is_parent_cropped: bool, stages_before: int) -> str:
    """The name that keys a crop's random starts. A second crop is told from the first by the stages in its report."""
    return f"crop {stages_before}" if is_parent_cropped else "crop"


def partner_tick_seconds(has_speeds: bool) -> float:
    """Release 0.2.0 took two examples for one if their starts rounded to the same multiple of this."""
    return 0.0193 if has_speeds else 1e-6


class Correction(NamedTuple):
    """A wrong result that was mended, and that changes the batches of some released programs.

    The state of such a program still restores, with a warning. docs/upgrading.md lists them all.

    Attributes:
      release: The first that has it.
      change: What is different now, for the warning.
      parts: Those of a fingerprint that it may change. `tokens` is the checksum of a `Tokens` field.
      shows_in: A part that it changes whenever it changes a batch, if there is one.
    """

    release: str
    change: str
    parts: tuple[str, ...] = ()
    shows_in: str | None = None


SHOWN_TEXT = Correction("0.3.0", "text, words and turns are those that the example shows", ("tokens",))
CHANNEL_TURNS = Correction("0.3.0", "choosing a channel chooses its turns", ("tokens",))
PREVIOUS_TEXT = Correction("0.3.0", "previous_text is empty after a gap", ("tokens",))
FILTERED_TEXT = Correction("0.3.0", "a filter sees a window's own text", ("selection", "tokens"), "selection")
NEW_SUPERVISIONS = Correction(
    "0.3.0", "with_column('supervisions') also changes the text and the speaker", ("selection", "columns", "data")
)
K2_TEXT = Correction("0.3.0", "style='k2' gives only the words that are heard of a supervision that is cut")
PARTNER_INDEX = Correction("0.3.0", "a partner's index counts the examples that drop_alone left out")
OWN_PARTNER = Correction("0.3.0", "an example is never its own partner at another speed", ("selection", "tokens"))
DISTINCT_PARTNERS = Correction("0.3.0", "two partners of one example differ from each other")
SPARE_FRAMES = Correction("0.3.0", "an example that a view leaves whole keeps every frame of its arrays")
TEMPLATE_DATE = Correction("0.3.0", "a chat template is given one fixed date")
RANDOM_MAP = Correction("0.3.0", "random_map is keyed by the step, also after start_step")
NEMO_FILTERS = Correction(
    "0.3.0",
    "from_nemo keeps and weighs examples as NeMo does",
    ("selection", "tokens", "batching", "lengths"),
    "selection",
)
NEMO_SHAR = Correction(
    "0.3.0", "from_nemo prefers shar_path to cuts_path", ("corpus", "selection", "tokens", "batching", "lengths")
)
NEMO_BUCKETS = Correction("0.3.0", "from_nemo draws training buckets at random", ("shuffle",), "shuffle")
# The states of 0.1.0 cannot be told from those of 0.2.0, so both get this warning.
TWIN_FEATURES = Correction("0.3.0", "if 0.1.0 saved it, the second of two like Features fields has crops of its own")


def is_before(release: str, other: str) -> bool:
    """Whether a release came before another. A development version counts as the release that it leads to."""
    return _numbers(release) < _numbers(other)


def _numbers(release: str) -> list[int]:
    return [int(number) for number in release.split(".")[:3]]
