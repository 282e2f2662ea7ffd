"""Fields for today's models. They are written on public names alone, so any of them can be copied and changed."""

from grainspeech.targets.chat import Chat
from grainspeech.targets.codes import Codes
from grainspeech.targets.flattening import flatten
from grainspeech.targets.mixture import Mixture
from grainspeech.targets.span_mask import SpanMask
from grainspeech.targets.speakers import Speakers
from grainspeech.targets.whisper import Whisper

__all__ = ["Chat", "Codes", "Mixture", "SpanMask", "Speakers", "Whisper", "flatten"]
