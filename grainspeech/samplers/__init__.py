"""Samplers that list a whole epoch at once: FunASR's, ESPnet's, VITS's, and your own.

Each is a batching for `Loader`, and its `batch_sampler` method makes a plain torch batch sampler over lengths.
"""

from grainspeech.samplers.espnet import ESPnet
from grainspeech.samplers.funasr import FunASR
from grainspeech.samplers.iter_factory import IterFactory
from grainspeech.samplers.own import Listed, Sampler
from grainspeech.samplers.vits import VITS

__all__ = ["VITS", "ESPnet", "FunASR", "IterFactory", "Listed", "Sampler"]
