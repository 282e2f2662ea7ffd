"""`LoaderMixin`, and the trainers that are made of it."""

import contextlib
import functools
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
from grainspeech.adapters.hf.batches import TrainerBatches
from grainspeech.adapters.hf.generation import answer_chats, transcribe
from grainspeech.adapters.hf.inputs import IGNORED, ModelFeed, ModelInputs
from grainspeech.adapters.hf.isolation import keeps_examples_apart
from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.loader import Loader, MappedLoader, schedule_of
from grainspeech.loading.batches import HostRows

_FRAME_COUNTERS = ("_get_feat_extract_output_lengths", "_get_subsampling_output_length")  # of CTC models


class GrainspeechState(transformers.TrainerCallback):
    """Keeps the loader's state in the Trainer's own, so that the two are saved in one file."""

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if not isinstance(train_dataloader, TrainerBatches) or not state.global_step:
            return
        saved = state.stateful_callbacks.get(type(self).__name__)
        if args.ignore_data_skip:
            _go_on_after_a_change(train_dataloader, saved)
            return
        cure = "After a deliberate change, set ignore_data_skip=True for one run."
        if not saved:
            raise GrainspeechError(f"The checkpoint was not trained from a Loader, so it has no place in one. {cure}")
        try:
            if saved.get("start_state") and train_dataloader.is_of_a_mix:
                train_dataloader.go_on_from(saved["start_state"])
            train_dataloader.load_state_dict(saved["loader"])
        except GrainspeechError as error:
            raise GrainspeechError(f"{error} {cure}") from None

    def on_step_end(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if isinstance(train_dataloader, TrainerBatches):
            saved = {"loader": train_dataloader.state_dict(), "start_state": train_dataloader.start_state}
            state.stateful_callbacks[type(self).__name__] = saved

    def on_train_end(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if isinstance(train_dataloader, TrainerBatches):
            train_dataloader.pause()


def _go_on_after_a_change(batches: TrainerBatches, saved: dict[str, Any] | None) -> None:
    """Each corpus of a Mix keeps its place, unless the user said where the loader starts."""
    if not saved or not batches.starts_at_first_batch:
        return
    if batches.is_of_a_mix and "mix" in saved["loader"]:
        batches.go_on_from(saved["loader"])
        return
    warnings.warn(
        "With ignore_data_skip, the Loader starts from its first batch, so examples that were trained on may come "
        f"again at once. To go on, give it start_step={saved['loader']['step']}.",
        stacklevel=1,
    )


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
    _weighs_losses = False  # while it does, and not the Trainer
    _is_packing_checked = False

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.add_callback(GrainspeechState)

    def _batches_of(self: Any, loader: Loader | MappedLoader, is_training: bool) -> TrainerBatches:
        if self.args.n_gpu > 1:
            raise GrainspeechError(
                f"One process sees {self.args.n_gpu} GPUs, and DataParallel would weigh their rows wrongly. Start a "
                "process for each with torchrun, or choose one with CUDA_VISIBLE_DEVICES."
            )
        if self.get_cp_size() * self.get_sp_size() > 1:
            raise GrainspeechError(
                "Context and sequence parallelism split a row between processes, and a Loader's losses would be "
                "weighted wrongly. Use data or tensor parallelism."
            )
        if is_training and self.args.auto_find_batch_size:
            raise GrainspeechError(
                "auto_find_batch_size cannot change a Loader's batches. Find them with TorchLoader.largest_buckets."
            )
        schedule = schedule_of(loader)
        sharing = self.get_tp_size()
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
        feed = ModelFeed(model, schedule, self.label_names, rate)
        if feed.chat:
            self._check_conversations(feed, is_training)
        return TrainerBatches(schedule, rows, feed, self.args.device, is_training)

    def _check_conversations(self: Any, feed: ModelFeed, is_training: bool) -> None:
        model_name = feed.model_name
        is_generating = not is_training and getattr(self.args, "predict_with_generate", False)
        if feed.chat.is_prompt_only and not is_generating:
            raise GrainspeechError(
                "Chat(prompt_only=True) has no labels. It is for a Seq2SeqTrainer's predict_with_generate."
            )
        if is_generating and not (feed.chat.is_prompt_only or feed.chat.marks_answers):
            raise GrainspeechError("With loss='all', nothing says where a Chat's answers start. Use prompt_only=True.")
        if is_generating and not feed.takes("attention_mask"):
            raise GrainspeechError(f"{model_name}.forward must take attention_mask, to generate from padded prompts.")
        if self.args.label_smoothing_factor and model_name not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values():
            raise GrainspeechError(
                f"With label_smoothing_factor, transformers does not shift the labels of a {model_name}. "
                "Smooth them in a compute_loss_func."
            )

    def get_train_dataloader(self: Any) -> Any:
        if not isinstance(self.train_dataset, Loader | MappedLoader):
            return super().get_train_dataloader()  # type: ignore[misc]
        self._train_batches = self._batches_of(self.train_dataset, is_training=True)
        self._is_packing_checked = False
        # With gradient checkpointing the Trainer turns this off, and a rank that has only text would stop DDP.
        if self._train_batches.feed.may_lack_audio and self.args.ddp_find_unused_parameters is None:
            self.accelerator.ddp_handler.find_unused_parameters = True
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
            inputs.loss_weight = share * self.args.world_size / self.get_tp_size()
        return batches, None

    def _sums_loss(self: Any, batches: TrainerBatches) -> bool:
        return batches.feed.sums_loss and self.compute_loss_func is None

    def _summed_over_ranks(self: Any, *numbers: float) -> list[float]:
        if self.args.world_size == 1:
            return list(numbers)
        summed = self.accelerator.reduce(torch.tensor(numbers, dtype=torch.float64, device=self.args.device), "sum")
        return (summed / self.get_tp_size()).tolist()

    @contextlib.contextmanager
    def _losses_left_alone(self: Any) -> Iterator[None]:
        """The Trainer would scale a loss as if the model summed it over tokens, which most speech models do not."""
        before = self.args.average_tokens_across_devices, self.loss_is_scaled_for_ga
        self.args.average_tokens_across_devices = self.loss_is_scaled_for_ga = False
        self._weighs_losses = True
        try:
            yield
        finally:
            self._weighs_losses = False
            self.args.average_tokens_across_devices, self.loss_is_scaled_for_ga = before

    def _get_num_items_in_batch(self: Any, batch_samples: list[Any], device: Any) -> Any:
        """The Trainer divides the count among tensor-parallel ranks, even where it has not summed it over them."""
        count = super()._get_num_items_in_batch(batch_samples, device)  # type: ignore[misc]
        return count * self.get_tp_size() if self._weighs_losses and count is not None else count

    def _check_packing(self: Any, model: Any, inputs: ModelInputs) -> None:
        """Every rank does this at its first step, so that a sharded model's collectives line up."""
        self._is_packing_checked = True
        is_half = self.args.bf16 or self.args.fp16
        precision = torch.bfloat16 if is_half else next(model.parameters()).dtype
        model.eval()
        with self.compute_loss_context_manager():
            is_apart = keeps_examples_apart(model, self._prepare_inputs(dict(inputs)), precision)
        model.train()
        if self._summed_over_ranks(not is_apart)[0]:
            raise GrainspeechError(
                f"{self._train_batches.feed.model_name} lets the examples of a packed row see each other: changing one "
                "changed the next one's outputs. Use Buckets(tokens=...) in place of Packed."
            )

    def training_step(self: Any, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not isinstance(inputs, ModelInputs):
            return super().training_step(model, inputs, num_items_in_batch)  # type: ignore[misc]
        if self._train_batches.feed.is_packed and "input_ids" in inputs and not self._is_packing_checked:
            self._check_packing(model, inputs)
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
        are_prompts = dataloader.feed.chat and dataloader.feed.chat.is_prompt_only
        if self.compute_metrics is not None and predictions is not None and (labels is not None or are_prompts):
            metrics |= denumpify_detensorize(self.compute_metrics(transformers.EvalPrediction(**outputs)))
        metrics |= self._mean_loss(losses)
        prefix = f"{metric_key_prefix}_"
        metrics = {prefix + key.removeprefix(prefix): value for key, value in metrics.items()}
        return EvalLoopOutput(predictions, labels, metrics, len(index))

    def _mean_loss(self: Any, losses: list[tuple[float, int]]) -> dict[str, float]:
        """As in transformers, `logging_nan_inf_filter` leaves out a loss that is not finite, unless all are."""
        finite = [(loss, count) for loss, count in losses if math.isfinite(loss)]
        for counted in (finite, losses) if self.args.logging_nan_inf_filter else (losses,):
            total, items = self._summed_over_ranks(sum(loss for loss, _ in counted), sum(count for _, count in counted))
            if items:
                return {"loss": total / items}
        return {}

    def _predict(
        self: Any, model: Any, inputs: ModelInputs, feed: ModelFeed, is_loss_only: bool, ignore_keys: Any
    ) -> Any:
        """The loss, the predictions and the labels of one batch."""
        is_generating = getattr(self.args, "predict_with_generate", False) and not is_loss_only
        is_whisper = feed.whisper and "decoder_input_ids" in inputs and hasattr(self.model, "detect_language")
        if not (is_generating and (feed.chat or is_whisper)):
            return self.prediction_step(model, dict(inputs), is_loss_only, ignore_keys=ignore_keys)
        loss = self.prediction_step(model, dict(inputs), True)[0] if "labels" in inputs else None
        generate = functools.partial(self._generate, model, feed)
        if feed.chat:
            return loss, *answer_chats(generate, inputs, feed.padding_id)
        if feed.whisper.varies_by_row and (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            raise GrainspeechError(
                "A sharded model needs the same calls of generate on every rank, and these rows differ in their task, "
                "prompt or timestamps. Evaluate with one task, no prompt, and timestamps of 0 or 1."
            )
        return loss, transcribe(generate, inputs, feed.whisper), inputs.get("labels")

    def _generate(self: Any, model: Any, feed: ModelFeed, inputs: dict[str, Any], **options: Any) -> Any:
        """What the user passed to `evaluate` or `predict` comes before a row's own options."""
        given = {key: value for key, value in getattr(self, "_gen_kwargs", {}).items() if value is not None}
        if feed.chat and "max_length" in given:  # which would count the padding of the prompts
            given.setdefault("max_new_tokens", given.pop("max_length"))
        return self.prediction_step(model, inputs, False, **options | given)[1]

    def _predictions(
        self: Any, batches: TrainerBatches, is_loss_only: bool, ignore_keys: Any, losses: list[tuple[float, int]]
    ) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """For `gather`. It adds each batch's summed loss and its items to `losses`."""
        model = self._wrap_model(self.model, training=False)
        for inputs in batches:
            facts = inputs.facts
            loss, predictions, labels = self._predict(model, inputs, batches.feed, is_loss_only, ignore_keys)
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
    if not ("attention_mask" in inputs and isinstance(predictions, torch.Tensor) and predictions.ndim > 1):
        return predictions
    count = next((getattr(model, name) for name in _FRAME_COUNTERS if hasattr(model, name)), None)
    if count is None:
        warnings.warn(
            f"{type(model).__name__} does not say how many frames it makes, so its predictions include those of "
            "padding. Cut them in preprocess_logits_for_metrics.",
            stacklevel=1,
        )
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
