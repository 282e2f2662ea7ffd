"""The text-to-speech loader of Mega-TTS 2 and HierSpeech++: preparation, filters, and three fields.

With `gs.Aligned(["w2v", "mel", "pitch"], stride=8)` the fields make its batch.
"""

from grainspeech.compat.megatts.durations import Durations
from grainspeech.compat.megatts.phonemes import Phonemes
from grainspeech.compat.megatts.preparation import prepare
from grainspeech.compat.megatts.reference import Reference
from grainspeech.compat.megatts.selection import select

__all__ = ["Durations", "Phonemes", "Reference", "prepare", "select"]
