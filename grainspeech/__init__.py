"""Speech corpora to fast, static-shape, exactly resumable batches.

The names here, with the modules `transforms`, `jax` and `torch`, are the public surface. Each loads on
first use, so that converting never pays for importing Grain and JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grainspeech.batching.buckets import Buckets as Buckets
    from grainspeech.batching.buckets import Fixed as Fixed
    from grainspeech.batching.by_class import Balanced as Balanced
    from grainspeech.batching.by_class import Groups as Groups
    from grainspeech.conversion.convert import convert as convert
    from grainspeech.conversion.write import write_corpus as write_corpus
    from grainspeech.corpus.corpus import Corpus as Corpus
    from grainspeech.errors import GrainspeechError as GrainspeechError
    from grainspeech.fields.audio import Audio as Audio
    from grainspeech.fields.label import Label as Label
    from grainspeech.loader import Loader as Loader

_HOMES = {
    "Audio": "fields.audio",
    "Balanced": "batching.by_class",
    "Buckets": "batching.buckets",
    "Corpus": "corpus.corpus",
    "Fixed": "batching.buckets",
    "GrainspeechError": "errors",
    "Groups": "batching.by_class",
    "Label": "fields.label",
    "Loader": "loader",
    "convert": "conversion.convert",
    "write_corpus": "conversion.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name == "transforms":
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
