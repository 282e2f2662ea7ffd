"""From a loader's batch to the arguments of a transformers model."""

import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grainspeech.adapters.gathering import concatenated
from grainspeech.base.errors import GrainspeechError, brief
from grainspeech.fields.field import Batch
from grainspeech.fields.labels.label import Label
from grainspeech.fields.signals.aligned import Aligned
from grainspeech.fields.signals.audio import Audio
from grainspeech.fields.signals.features import Features
from grainspeech.fields.text.tokens import Tokens
from grainspeech.loading.binding import Binding
from grainspeech.loading.schedule import Schedule
from grainspeech.targets import Chat, Whisper, flatten

IGNORED = -100  # the label that transformers' losses pass over
_SPEECH_INPUTS = ("input_values", "input_features")
_NEGATIVES = "sampled_negative_indices"
_PACKING = ("position_ids", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_FEATURE_MASKS = ("feature_attention_mask", "input_features_mask")  # of models whose `attention_mask` is for text


@dataclasses.dataclass(frozen=True)
class RowFacts:
    """What stays on the host about the rows that a model is given."""

    index: NDArray[np.int32]
    valid: NDArray[np.bool_]  # False only for the one row of a rank that has nothing but filler
    items: int  # what the model's loss is a mean over: tokens or rows. 0 for such a rank


class ModelInputs(dict[str, Any]):
    """The arguments of a model's `forward` for one batch."""

    facts: RowFacts
    loss_weight: float  # set once the whole update's batches are known


class ModelFeed:
    """Turns batches into a model's arguments, on many threads. It refuses before the first batch what cannot work.

    Attributes:
      chat: The loader's bound `Chat` field, if it has one.
      whisper: The same for `Whisper`.
    """

    def __init__(self, model: Any, schedule: Schedule, label_names: list[str], rate: int | None) -> None:
        binding = schedule.batches.binding
        model = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT hides the arguments
        parameters = inspect.signature(model.forward).parameters.values()
        self._taken = {given.name for given in parameters if given.kind != given.VAR_KEYWORD} | set(label_names)
        self._takes_any = any(given.kind == given.VAR_KEYWORD for given in parameters)
        self.model_name = type(model).__name__
        self._binding = binding
        self.is_packed = bool(next(iter(schedule.batches.plan.steps_by_shape)).segments)
        config = getattr(model, "config", None)
        encoder = getattr(config, "audio_config", None) or getattr(config, "encoder_config", config)
        self._bins = getattr(encoder, "num_mel_bins", None)
        # Whisper's encoder and Qwen3's, which several speech LLMs have, are those that want time last.
        self._wants_bins_first = self._bins and any(
            hasattr(encoder, key) for key in ("max_source_positions", "n_window")
        )
        class_names = " ".join(base.__name__ for base in type(model).__mro__)
        self.is_ctc = "ForCTC" in class_names
        is_contrastive = bool(re.search(r"Wav2Vec2\w*ForPreTraining", class_names))
        self.sums_loss = is_contrastive or (self.is_ctc and getattr(config, "ctc_loss_reduction", None) == "sum")
        self.chat: Any = _bound(binding, Chat)
        self.whisper: Any = _bound(binding, Whisper)
        self._recordings: list[str] = self.chat.recordings if self.chat else []
        if not schedule.maps:
            if re.search("For(RNNT|TDT)", class_names):
                raise GrainspeechError(
                    f"{self.model_name} is a transducer, which wants decoder_input_ids, and labels that are padded "
                    "with an id of its own. Make its arguments with loader.map, and leave labels_lengths out."
                )
            self._check(self._sources(binding.specs), rate)

    def _check(self, sources: Mapping[str, str], rate: int | None) -> None:
        if self._recordings and not set(self._recordings) & set(sources.values()):
            raise GrainspeechError(
                f"{self.model_name}.forward takes neither of {_SPEECH_INPUTS}, so it would not hear "
                f"{self._recordings}. Make its arguments with loader.map."
            )
        for source in (sources[name] for name in _SPEECH_INPUTS if name in sources):
            given = getattr(self._binding.bound.get(source), "sample_rate", None)
            if rate and given and given != rate:
                raise GrainspeechError(
                    f"{source!r} is at {given} Hz, and the processing_class wants {rate}. Set its sample_rate."
                )
            frame_shape = getattr(self._binding.bound.get(source), "frame_shape", None)
            if self._bins and frame_shape and frame_shape != (self._bins,):
                raise GrainspeechError(
                    f"{source!r} has {frame_shape[-1]} bins, and {self.model_name} takes {self._bins}. "
                    f"Set them in the front end, as in WhisperLogMel(features={self._bins})."
                )

    @property
    def may_lack_audio(self) -> bool:
        """Whether some batch of conversations may leave the model's encoder unused."""
        if not self._recordings:
            return False
        heard = (getattr(self._binding.bound.get(name), "heard", None) for name in self._recordings)
        return not self.chat.has_one_form or any(audio and audio.field.optional for audio in heard)

    @property
    def padding_id(self) -> int:
        """What conversations are padded with."""
        return int(self._binding.specs["input_ids"].pad_value)

    def takes(self, name: str) -> bool:
        """Whether the model's `forward` names this argument."""
        return name in self._taken

    def _made_by(self, field_classes: Any, arrays: Mapping[str, Any]) -> list[str]:
        fields = self._binding.fields
        return [
            key
            for key, field in fields.items()
            if isinstance(field, field_classes) and key in arrays and key not in self._taken
        ]

    def _sources(self, arrays: Mapping[str, Any]) -> dict[str, str]:
        """From each argument of the model to the array that is given for it."""
        sources = {name: name for name in arrays if name in self._taken}
        wanted = {}
        speech = [name for name in _SPEECH_INPUTS if name in self._taken]
        if speech and self._recordings and f"{self._recordings[0]}_token_count" in arrays:
            is_waveform = isinstance(self._binding.fields.get(self._recordings[0]), Audio)
            if is_waveform and "input_values" not in speech:
                raise GrainspeechError(
                    f"{self.model_name} takes input_features. In place of the Audio field, give the loader "
                    f"Features(..., name={self._recordings[0]!r})."
                )
            sources["input_values" if is_waveform else speech[-1]] = self._recordings[0]
        if speech and not sources.keys() & set(speech):
            features = self._made_by(Features, arrays)
            is_waveform = "input_values" in speech and not features
            name = "input_values" if is_waveform else speech[-1]
            wanted[name] = self._made_by((Audio, Aligned), arrays) if is_waveform else features
            if not wanted[name]:
                field = "an Audio" if is_waveform else "a Features"
                raise GrainspeechError(
                    f"{self.model_name} takes {name}. Give the loader {field} field, or an array of that name."
                )
        if "labels" in self._taken and "labels" not in sources:
            wanted["labels"] = self._made_by((Tokens, Label), arrays)
        for name, candidates in wanted.items():
            if len(candidates) > 1:
                raise GrainspeechError(
                    f"Any of {candidates} could be the {name} of {self.model_name}. Give one name={name!r}."
                )
            if candidates:
                sources[name] = candidates[0]
        if not sources:
            raise GrainspeechError(
                f"{self.model_name}.forward takes none of the batch's arrays: {brief(list(arrays), 200)}."
            )
        return sources

    def __call__(self, whole: Batch, batch: Any) -> tuple[dict[str, Any], RowFacts]:
        """`batch` is what the user's functions made of the loader's `whole` one.

        Filler is left out rather than masked, since a CTC or a regression loss has no mask.
        """
        if not isinstance(batch, Mapping):
            raise GrainspeechError(f"For a Trainer, loader.map must give a dict of arrays, and gave {brief(batch)}.")
        # A function may have reordered the rows, or marked some as not valid.
        index, valid = (np.asarray(batch.get(key, whole[key])) for key in ("index", "valid"))
        is_real: Any = valid.reshape(len(valid), -1).any(axis=1)
        kept: Any
        if is_real.all():
            kept = slice(None)
        elif is_real.any():
            kept = np.flatnonzero(is_real)
        else:
            kept = [0]  # the model needs a row, even one that does not count
        facts = (index[kept], valid[kept])
        inputs = dict[str, Any]()
        is_packed = "input_ids_segment_ids" in batch
        if is_packed:
            batch = flatten(batch)
            kept = slice(None)
            # With a cache, or an attention mask, transformers would let the examples see each other.
            packing = {name: batch[name] for name in _PACKING} | {"use_cache": False}
            inputs = {name: values for name, values in packing.items() if self._takes_any or name in self._taken}
            batch = {key: values for key, values in batch.items() if key not in (*_PACKING, "input_ids_lengths")}
        elif "cu_seq_lens_q" in batch:
            raise GrainspeechError("A Trainer flattens packed batches itself. Leave out map(flatten).")
        for name, source in self._sources(batch).items():
            if name in _SPEECH_INPUTS and f"{source}_token_count" in batch:
                inputs |= self._heard(name, batch, kept)
            elif is_packed or len(batch[source]) == len(is_real):
                inputs |= self._argument(name, batch, source, kept)
            else:
                raise GrainspeechError(
                    f"{source!r} has shape {np.shape(batch[source])}, and must start with its {len(is_real)} rows."
                )
        if _NEGATIVES in self._taken - inputs.keys() and "mask_time_indices_negatives" in batch:
            within_rows = batch["mask_time_indices_negatives"][kept]  # the model counts through the whole batch
            inputs[_NEGATIVES] = within_rows + np.arange(len(within_rows))[:, None, None] * within_rows.shape[1]
        items = self._items(inputs)
        return inputs, RowFacts(*facts, items if is_real.any() else 0)

    def _argument(self, name: str, batch: Mapping[str, Any], source: str, kept: Any) -> dict[str, Any]:
        """With its mask."""
        values = self._converted(name, np.asarray(batch[source])[kept], source)
        is_filled = self._filled(batch, source, kept)
        return {name: values} | ({} if is_filled is None else self._padding_of(name, values, is_filled, batch))

    def _heard(self, name: str, batch: Mapping[str, Any], kept: Any) -> dict[str, Any]:
        """The recordings of conversations: a row for each, in the order of their placeholders."""
        starts, counts = (
            np.stack([batch[f"{source}_token_{what}"][kept] for source in self._recordings], axis=1)
            for what in ("start", "count")
        )
        rows, numbers = np.nonzero(counts)
        if not len(rows):
            return {}
        order = np.lexsort((starts[rows, numbers], rows))
        listed = [self._argument(name, batch, source, kept) for source in self._recordings]
        picked = list(zip(numbers[order].tolist(), rows[order].tolist(), strict=True))
        return {key: concatenated([listed[number][key][row, None] for number, row in picked], 0) for key in listed[0]}

    def _converted(self, name: str, values: NDArray[Any], source: str) -> NDArray[Any]:
        if name in _SPEECH_INPUTS and values.dtype == np.int16:
            return values * np.float32(2**-15)
        if (
            name == "input_features"
            and self._wants_bins_first
            and isinstance(self._binding.fields.get(source), Features)
        ):
            return np.ascontiguousarray(values.swapaxes(1, 2))
        return values.astype(np.int64) if values.dtype.kind in "iu" else values

    def _filled(self, batch: Mapping[str, Any], source: str, kept: Any) -> NDArray[np.bool_] | None:
        """Which steps of an array come before its padding, if the batch says."""
        if f"{source}_segment_ids" in batch:
            raise GrainspeechError(
                f"{self.model_name} cannot tell the examples of a packed row apart. Use Buckets or Fixed, not Packed."
            )
        if f"{source}_lengths" not in batch or np.ndim(batch[source]) < 2:
            return None
        is_filled = np.arange(np.shape(batch[source])[1]) < batch[f"{source}_lengths"][kept][:, None]
        return is_filled[:, ::-1] if getattr(self._binding.fields.get(source), "pad_side", "") == "left" else is_filled

    def _padding_of(
        self, name: str, values: NDArray[Any], is_filled: NDArray[np.bool_], batch: Mapping[str, Any]
    ) -> dict[str, NDArray[Any]]:
        if name == "labels" and values.dtype.kind == "i":
            return {name: np.where(is_filled.reshape(*is_filled.shape, *[1] * (values.ndim - 2)), values, IGNORED)}
        has_text = "input_ids" in self._taken and "input_ids" in batch
        masks: tuple[str, ...] = ()
        if name in _SPEECH_INPUTS:
            masks = _FEATURE_MASKS if has_text else ("attention_mask",)
        elif name == "input_ids":
            masks = ("attention_mask",)
        return {mask: is_filled.astype(np.int64) for mask in masks if mask in self._taken and mask not in batch}

    def _items(self, inputs: Mapping[str, NDArray[Any]]) -> int:
        labels = inputs.get("labels")
        if labels is None or labels.dtype.kind != "i" or self.is_ctc:
            return next(len(values) for values in inputs.values() if np.ndim(values))
        # A decoder alone shifts its labels, so nothing predicts the first.
        is_shifted = "input_ids" in inputs and labels.ndim == 2 and "decoder_input_ids" not in self._taken
        predicted = labels[..., 1:] if is_shifted else labels
        return int(np.count_nonzero(predicted != IGNORED))


def _bound(binding: Binding, kind: type) -> Any:
    """The first bound field of a kind, or None."""
    return next((binding.bound[key] for key, field in binding.fields.items() if isinstance(field, kind)), None)
