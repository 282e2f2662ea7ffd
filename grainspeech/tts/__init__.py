"""The text-to-speech loader of Mega-TTS 2 and HierSpeech++: preparation, filters, and three fields.

With `gs.Aligned(["w2v", "mel", "pitch"], stride=8)` the fields make its batch.
"""

from grainspeech.tts.durations import Durations
from grainspeech.tts.phonemes import Phonemes
from grainspeech.tts.preparation import prepare
from grainspeech.tts.reference import Reference
from grainspeech.tts.selection import select

__all__ = ["Durations", "Phonemes", "Reference", "prepare", "select"]
