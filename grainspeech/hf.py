"""The trainers of transformers, taking a `Loader` wherever they take a dataset."""

from grainspeech.adapters.hf.versions import check_versions
from grainspeech.base.errors import import_extra

for _module in ("torch", "transformers", "accelerate"):
    import_extra(_module, "hf", "grainspeech.hf")
check_versions()

from grainspeech.adapters.hf.trainer import LoaderMixin, Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["LoaderMixin", "Seq2SeqTrainer", "Trainer"]
