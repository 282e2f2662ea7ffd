"""Has Lhotse itself load the cuts that run deep: mixes, padding, transforms and stored features."""

import json
from typing import Any

from numpy.typing import NDArray

from grainspeech.base.errors import BadEntryError, import_extra
from grainspeech.formats.entries.entry import LHOTSE_SHORTFALL


def load_with_lhotse(request: str) -> tuple[NDArray[Any], int]:
    """`request` comes from `lhotse_cuts`, which has vetted the cut. Returns the array and the sample rate."""
    lhotse = import_extra("lhotse", "lhotse", "Reading mixed, padded or transformed cuts, or stored features,")
    wanted, fields, custom_rate = json.loads(request)
    tolerance = lhotse.get_audio_duration_mismatch_tolerance()
    lhotse.audio.utils._LHOTSE_AUDIO_DURATION_MISMATCH_TOLERANCE = (
        LHOTSE_SHORTFALL  # its setter logs a warning each time
    )
    try:
        cut = lhotse.cut.set.deserialize_cut({**fields, "type": "MonoCut"} if fields["type"] == "Cut" else fields)
        # Lhotse's default backend hands the names of SPHERE files to a shell, unquoted.
        with lhotse.audio.audio_backend("LibsndfileBackend"):
            if wanted == "recording":
                return cut.load_audio(), cut.sampling_rate
            if wanted != "features":
                return cut.load_custom(wanted), custom_rate
            if len(features := cut.load_features()) < cut.num_frames:  # Lhotse would fail only when it makes a batch
                raise ValueError(f"the cut has {cut.num_frames} frames, and only {len(features)} of them are stored")
            return features, 0
    except Exception as error:  # Lhotse reports bad input with assertions and every other type
        cause = str(error).partition("[extra info]")[0].strip()[:400]
        raise BadEntryError(f"Lhotse cannot load its {wanted} ({type(error).__name__}: {cause})") from None
    finally:
        lhotse.audio.utils._LHOTSE_AUDIO_DURATION_MISMATCH_TOLERANCE = tolerance
