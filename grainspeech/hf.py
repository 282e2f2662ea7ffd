"""The trainers of transformers, taking a `Loader` wherever they take a dataset."""

from grainspeech.base.errors import import_extra

for _module in ("torch", "transformers", "accelerate"):
    import_extra(_module, "hf", "grainspeech.hf")

from grainspeech.adapters.hf.trainer import LoaderMixin, Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["LoaderMixin", "Seq2SeqTrainer", "Trainer"]
