"""Speech corpora to fast, static-shape, exactly resumable batches.

The names here, with the modules `transforms`, `features`, `targets`, `samplers`, `tts`, `jax`, `torch` and `hf`, are
the public surface. Each loads on first use, so that converting never pays for importing Grain and JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from grainspeech.adapters.gathering import gather as gather
    from grainspeech.base.errors import GrainspeechError as GrainspeechError
    from grainspeech.batching.buckets import Buckets as Buckets
    from grainspeech.batching.buckets import Fixed as Fixed
    from grainspeech.batching.by_class import Balanced as Balanced
    from grainspeech.batching.by_class import Groups as Groups
    from grainspeech.batching.packed import Packed as Packed
    from grainspeech.conversion.convert import convert as convert
    from grainspeech.conversion.lhotse_recipes import convert_recipe as convert_recipe
    from grainspeech.conversion.write import write_corpus as write_corpus
    from grainspeech.corpus.corpus import Corpus as Corpus
    from grainspeech.corpus.load_view import load_view as load_view
    from grainspeech.corpus.mix import Mix as Mix
    from grainspeech.fields.computed import Computed as Computed
    from grainspeech.fields.crop_start import CropStart as CropStart
    from grainspeech.fields.examples import Examples as Examples
    from grainspeech.fields.field import Field as Field
    from grainspeech.fields.labels.label import Label as Label
    from grainspeech.fields.labels.supervisions import Intervals as Intervals
    from grainspeech.fields.labels.supervisions import Mask as Mask
    from grainspeech.fields.rows import Rows as Rows
    from grainspeech.fields.seeds import Seeds as Seeds
    from grainspeech.fields.signals.aligned import Aligned as Aligned
    from grainspeech.fields.signals.array import Array as Array
    from grainspeech.fields.signals.audio import Audio as Audio
    from grainspeech.fields.signals.features import Features as Features
    from grainspeech.fields.signals.stored import StoredArray as StoredArray
    from grainspeech.fields.specs import Spec as Spec
    from grainspeech.fields.text.tokens import Tokens as Tokens
    from grainspeech.labelling.annotate import annotate as annotate
    from grainspeech.loader import Loader as Loader
    from grainspeech.tools.upkeep.arrays import add_arrays as add_arrays
    from grainspeech.tools.upkeep.export import export as export
    from grainspeech.tools.upkeep.features import add_features as add_features
    from grainspeech.tools.upkeep.features import feature_stats as feature_stats
    from grainspeech.tools.upkeep.relabel import relabel as relabel
    from grainspeech.tools.upkeep.verify import verify as verify

_HOMES = {
    "Aligned": "fields.signals.aligned",
    "Array": "fields.signals.array",
    "Audio": "fields.signals.audio",
    "Balanced": "batching.by_class",
    "Buckets": "batching.buckets",
    "Computed": "fields.computed",
    "Corpus": "corpus.corpus",
    "Examples": "fields.examples",
    "Features": "fields.signals.features",
    "Field": "fields.field",
    "Fixed": "batching.buckets",
    "GrainspeechError": "base.errors",
    "Groups": "batching.by_class",
    "Intervals": "fields.labels.supervisions",
    "Label": "fields.labels.label",
    "Loader": "loader",
    "Mask": "fields.labels.supervisions",
    "Mix": "corpus.mix",
    "Packed": "batching.packed",
    "Rows": "fields.rows",
    "Seeds": "fields.seeds",
    "CropStart": "fields.crop_start",
    "Spec": "fields.specs",
    "StoredArray": "fields.signals.stored",
    "Tokens": "fields.text.tokens",
    "add_arrays": "tools.upkeep.arrays",
    "add_features": "tools.upkeep.features",
    "annotate": "labelling.annotate",
    "convert": "conversion.convert",
    "convert_recipe": "conversion.lhotse_recipes",
    "export": "tools.upkeep.export",
    "feature_stats": "tools.upkeep.features",
    "gather": "adapters.gathering",
    "load_view": "corpus.load_view",
    "relabel": "tools.upkeep.relabel",
    "verify": "tools.upkeep.verify",
    "write_corpus": "conversion.write",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in ("features", "hf", "jax", "samplers", "targets", "torch", "transforms", "tts"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
