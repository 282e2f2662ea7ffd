"""The trainers of transformers, taking a `Loader` wherever they take a dataset."""

from grainspeech.errors import import_extra

for _module in ("torch", "transformers", "accelerate"):
    import_extra(_module, "hf", "grainspeech.hf")

from grainspeech.adapters.hf_trainer import LoaderMixin, Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["LoaderMixin", "Seq2SeqTrainer", "Trainer"]
