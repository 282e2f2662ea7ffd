"""Samplers that list a whole epoch at once: FunASR's, ESPnet's, VITS's, and your own.

Each is a batching for `Loader`, and its `batch_sampler` method makes a plain torch batch sampler over lengths.
"""

from grainspeech.batching.listing.custom import Listed, Sampler
from grainspeech.compat.espnet.iter_factory import IterFactory
from grainspeech.compat.espnet.sampler import ESPnet
from grainspeech.compat.funasr import FunASR
from grainspeech.compat.vits import VITS

__all__ = ["VITS", "ESPnet", "FunASR", "IterFactory", "Listed", "Sampler"]
