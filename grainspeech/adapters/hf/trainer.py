"""`LoaderMixin`, and the trainers that are made of it."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.trainer_utils import EvalLoopOutput, denumpify_detensorize

from grainspeech.adapters.gathering import gather
from grainspeech.adapters.hf.batches import ModelInputs, TrainerBatches
from grainspeech.adapters.hf.inputs import IGNORED, ModelFeed
from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.loader import Loader, MappedLoader, schedule_of
from grainspeech.loading.batches import HostRows


class GrainspeechState(transformers.TrainerCallback):
    """Keeps the loader's state in the Trainer's own, so that the two are saved in one file."""

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if not isinstance(train_dataloader, TrainerBatches) or not state.global_step or args.ignore_data_skip:
            return
        cure = "With ignore_data_skip=True, training goes on from where the Loader starts."
        if not (saved := state.stateful_callbacks.get(type(self).__name__)):
            raise GrainspeechError(f"The checkpoint was not trained from a Loader, so it has no place in one. {cure}")
        try:
            train_dataloader.load_state_dict(saved["loader"])
        except GrainspeechError as error:
            raise GrainspeechError(f"{error} {cure}") from None

    def on_step_end(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if isinstance(train_dataloader, TrainerBatches):
            state.stateful_callbacks[type(self).__name__] = {"loader": train_dataloader.state_dict()}

    def on_train_end(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if isinstance(train_dataloader, TrainerBatches):
            train_dataloader.pause()


class LoaderMixin:
    """Lets any subclass of `transformers.Trainer` take a `Loader`, or its `map`, as a dataset. Put it first.

    The loader decides the batches, so the batch sizes, samplers, workers and collator of the Trainer are not used.
    An update's loss is what the model would give for all of its valid rows in one batch, on any number of processes.

    >>> import transformers
    >>> class MyTrainer(gs.hf.LoaderMixin, transformers.Trainer):
    ...     pass
    """

    current_gradient_accumulation_steps: Any
    loss_is_scaled_for_ga: Any

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.add_callback(GrainspeechState)

    def _batches_of(self: Any, loader: Loader | MappedLoader, is_training: bool) -> TrainerBatches:
        if self.args.n_gpu > 1:
            raise GrainspeechError(
                f"One process sees {self.args.n_gpu} GPUs, and DataParallel would weigh their rows wrongly. Start a "
                "process for each with torchrun, or choose one with CUDA_VISIBLE_DEVICES."
            )
        schedule = schedule_of(loader)
        sharing = self._ranks_sharing_rows()
        rows = HostRows(self.args.process_index // sharing, self.args.world_size // sharing)
        if schedule.rows not in (None, rows):
            raise GrainspeechError(
                f"The loader has shard={tuple(schedule.rows or ())}, and the Trainer makes this {tuple(rows)}. "
                "Leave shard out."
            )
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        rate = getattr(
            getattr(self.processing_class, "feature_extractor", self.processing_class), "sampling_rate", None
        )
        feed = ModelFeed(model, schedule.batches.binding, self.label_names, bool(schedule.maps), rate)
        if feed.has_conversations:
            self._check_conversations(feed.model_name, is_training)
        return TrainerBatches(schedule, rows, feed, self.args.device, is_training)

    def _check_conversations(self: Any, model_name: str, is_training: bool) -> None:
        if not is_training and getattr(self.args, "predict_with_generate", False):
            raise GrainspeechError(
                "predict_with_generate would give the model a Chat's answers. Generate from its processor's prompts."
            )
        if self.args.label_smoothing_factor and model_name not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
            raise GrainspeechError(
                f"With label_smoothing_factor, transformers does not shift the labels of a {model_name}. "
                "Smooth them in a compute_loss_func."
            )

    def _ranks_sharing_rows(self: Any) -> int:
        return self.get_tp_size() * self.get_cp_size() * self.get_sp_size()

    def get_train_dataloader(self: Any) -> Any:
        if not isinstance(self.train_dataset, Loader | MappedLoader):
            return super().get_train_dataloader()  # type: ignore[misc]
        self._train_batches = self._batches_of(self.train_dataset, is_training=True)
        return self._train_batches

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainerBatches):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)  # type: ignore[misc]

    def get_eval_dataloader(self: Any, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        if isinstance(dataset, Loader | MappedLoader):
            return self._batches_of(dataset, is_training=False)
        return super().get_eval_dataloader(eval_dataset)  # type: ignore[misc]

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader | MappedLoader):
            return self._batches_of(test_dataset, is_training=False)
        return super().get_test_dataloader(test_dataset)  # type: ignore[misc]

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, TrainerBatches):
            return dataloader.examples
        return super().num_examples(dataloader)  # type: ignore[misc]

    def get_total_train_batch_size(self: Any, args: Any) -> int:
        """On average, for the logs."""
        if (batches := getattr(self, "_train_batches", None)) is None:
            return super().get_total_train_batch_size(args)  # type: ignore[misc]
        return round(batches.examples / len(batches) * args.gradient_accumulation_steps)

    def get_batch_samples(self: Any, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> Any:
        if not isinstance(self.train_dataset, Loader | MappedLoader):
            return super().get_batch_samples(epoch_iterator, num_batches, device)  # type: ignore[misc]
        batches = [next(epoch_iterator) for _ in range(num_batches)]
        (total,) = self._summed_over_ranks(sum(inputs.facts.items for inputs in batches))
        for inputs in batches:  # gradients are averaged over the ranks, and summed over the batches
            share = (
                bool(inputs.facts.items) if self._sums_loss(self._train_batches) else inputs.facts.items / max(total, 1)
            )
            inputs.loss_weight = share * self.args.world_size / self._ranks_sharing_rows()
        return batches, None

    def _sums_loss(self: Any, batches: TrainerBatches) -> bool:
        return batches.feed.sums_loss and self.compute_loss_func is None

    def _summed_over_ranks(self: Any, *numbers: float) -> list[float]:
        if self.args.world_size == 1:
            return list(numbers)
        summed = self.accelerator.reduce(torch.tensor(numbers, dtype=torch.float64, device=self.args.device), "sum")
        return (summed / self._ranks_sharing_rows()).tolist()

    @contextlib.contextmanager
    def _losses_left_alone(self: Any) -> Iterator[None]:
        """The Trainer would scale a loss as if the model summed it over tokens, which most speech models do not."""
        before = self.args.average_tokens_across_devices, self.loss_is_scaled_for_ga
        self.args.average_tokens_across_devices = self.loss_is_scaled_for_ga = False
        try:
            yield
        finally:
            self.args.average_tokens_across_devices, self.loss_is_scaled_for_ga = before

    def training_step(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not isinstance(inputs, ModelInputs):
            return super().training_step(model, inputs, num_items_in_batch)  # type: ignore[misc]
        # The Trainer divides by this after `compute_loss`, so the weight holds for a subclass's loss too.
        self.current_gradient_accumulation_steps = 1 / inputs.loss_weight if inputs.loss_weight else math.inf
        with self._losses_left_alone():
            items = torch.tensor(max(inputs.facts.items, 1))
            loss = super().training_step(model, dict(inputs), items)  # type: ignore[misc]
        return loss if inputs.loss_weight else torch.zeros_like(loss)

    def evaluation_loop(
        self: Any,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        options = description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, TrainerBatches):
            return super().evaluation_loop(dataloader, *options)  # type: ignore[misc]
        if self.args.batch_eval_metrics:
            raise GrainspeechError(
                "batch_eval_metrics does not work with a Loader. To save memory, use preprocess_logits_for_metrics."
            )
        # With no batches, the Trainer's own loop only makes the model ready.
        metrics = super().evaluation_loop([], *options).metrics  # type: ignore[misc]
        self.callback_handler.eval_dataloader = dataloader
        losses = list[tuple[float, int]]()
        is_loss_only = self.args.prediction_loss_only if prediction_loss_only is None else prediction_loss_only
        with self._losses_left_alone():
            index, outputs = gather(self._predictions(dataloader, is_loss_only, ignore_keys, losses), pad_value=IGNORED)
        predictions, labels = outputs["predictions"], outputs["label_ids"]
        if predictions is not None and len(lacking := np.setdiff1d(np.arange(dataloader.corpus_size), index)):
            warnings.warn(f"The predictions lack {len(lacking)} examples: {brief(lacking.tolist())}.", stacklevel=1)
        if self.compute_metrics is not None and predictions is not None and labels is not None:
            metrics |= denumpify_detensorize(self.compute_metrics(transformers.EvalPrediction(**outputs)))
        total, items = self._summed_over_ranks(sum(loss for loss, _ in losses), sum(count for _, count in losses))
        metrics |= {"loss": total / items} if items else {}
        prefix = f"{metric_key_prefix}_"
        metrics = {prefix + key.removeprefix(prefix): value for key, value in metrics.items()}
        return EvalLoopOutput(predictions, labels, metrics, len(index))

    def _predictions(
        self: Any, batches: TrainerBatches, is_loss_only: bool, ignore_keys: Any, losses: list[tuple[float, int]]
    ) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """For `gather`. It adds each batch's summed loss and its items to `losses`."""
        model = self._wrap_model(self.model, training=False)
        for inputs in batches:
            facts = inputs.facts
            loss, predictions, labels = self.prediction_step(model, dict(inputs), is_loss_only, ignore_keys=ignore_keys)
            if loss is not None and facts.items:
                losses.append((float(loss) * (1 if self._sums_loss(batches) else facts.items), facts.items))
            if predictions is not None and self.preprocess_logits_for_metrics is not None:
                predictions = self.preprocess_logits_for_metrics(predictions, labels)
            if batches.feed.is_ctc:
                predictions = _without_padding_frames(self.model, inputs, predictions)
            outputs = {"predictions": predictions, "label_ids": labels}
            if "inputs" in self.args.include_for_metrics:
                outputs["inputs"] = inputs[getattr(self.model, "main_input_name", "input_ids")]
            if "loss" in self.args.include_for_metrics and loss is not None:
                outputs["losses"] = np.full(facts.valid.shape, float(loss))
            self.control = self.callback_handler.on_prediction_step(self.args, self.state, self.control)
            yield {"index": facts.index, "valid": facts.valid}, outputs


def _without_padding_frames(model: Any, inputs: ModelInputs, predictions: Any) -> Any:
    """What a CTC model says about padding would be decoded as words."""
    count = getattr(model, "_get_feat_extract_output_lengths", None)
    if not (count and "attention_mask" in inputs and isinstance(predictions, torch.Tensor) and predictions.ndim > 1):
        return predictions
    mask = inputs["attention_mask"]
    if count(torch.tensor(mask.shape[1])) != predictions.shape[1]:  # the user has made something else of them
        return predictions
    is_padding = torch.arange(predictions.shape[1], device=mask.device) >= count(mask.sum(dim=1))[:, None]
    return predictions.masked_fill(is_padding.reshape(*is_padding.shape, *[1] * (predictions.ndim - 2)), IGNORED)


class Trainer(LoaderMixin, transformers.Trainer):
    """`transformers.Trainer` with the `LoaderMixin`.

    >>> import transformers
    >>> config = transformers.Wav2Vec2Config(
    ...     hidden_size=16, num_attention_heads=1, num_hidden_layers=1, conv_dim=[8] * 7, num_labels=3
    ... )
    >>> loader = gs.Loader(corpus, gs.Buckets(20), [gs.Audio(), gs.Label()])
    >>> gs.hf.Trainer(transformers.Wav2Vec2ForSequenceClassification(config)).predict(loader).predictions.shape
    (40, 3)
    """


class Seq2SeqTrainer(LoaderMixin, transformers.Seq2SeqTrainer):
    """`transformers.Seq2SeqTrainer` with the `LoaderMixin`.

    >>> import transformers
    >>> config = transformers.Speech2TextConfig(vocab_size=9, d_model=8, encoder_layers=1, decoder_layers=1)
    >>> loader = gs.Loader(corpus[:5], gs.Fixed(4), [gs.Features(gs.features.Fbank()), gs.Tokens()])
    >>> model = transformers.Speech2TextForConditionalGeneration(config)
    >>> gs.hf.Seq2SeqTrainer(model, transformers.Seq2SeqTrainingArguments()).predict(loader).label_ids[:2].tolist()
    [[1, 1], [2, 2]]
    """
