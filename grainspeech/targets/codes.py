"""The `Codes` field."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import grainspeech as gs
from grainspeech.targets.common import Natural, Positive, partners_texts


@dataclasses.dataclass(frozen=True)
class Codes(gs.Field):
    """A codec's tokens in the delay pattern: int32 (rows, steps, codebooks), with `<name>_lengths`. No audio is read.

    Frame `t` of codebook `k` is at step `t + lead + delays[k]`. Bool `<name>_mask`, of the same shape, marks the
    example's own codes, for the loss. `Buckets(frames=...)` and `Packed(frames=...)` count the steps.

    Args:
      array: A stored array of integers, (frames, codebooks) or (frames,). It may be `partner.name`.
      empty_id: In the places that have no code, and on padding. It must be no code; often it is a codebook's size.
      delays: One for each codebook; by default 0, 1, 2 and so on.
      lead: Empty steps at the start. audiocraft and Dia have 1, and ESPnet 0.
      start_id: In the places before a codebook's first code, if that is not `empty_id`.
      end_id: The end of speech: one more frame after the example's last, in every codebook and in the mask.
      prompt: A partner, a random stretch of whose codes come before the example's. Adds `<name>_prompt_frames`.
      prompt_seconds: The most of that stretch. With None the prompt is whole, and `Tokens("<prompt>.text")` is its
        text.
      name: The batch key; by default the array's name.

    >>> codes = gs.targets.Codes("codes", empty_id=1024)
    >>> gs.Loader(gs.Corpus("corpora/meetings"), gs.Fixed(1), [codes]).batches[0]["codes"][0, :4].tolist()
    [[1024, 1024], [0, 1024], [2, 1], [4, 3]]
    """

    array: str
    empty_id: int
    _: dataclasses.KW_ONLY
    delays: tuple[Natural, ...] | None = None
    lead: Natural = 1
    start_id: int | None = None
    prompt: str | None = None
    prompt_seconds: Positive | None = 3
    name: str | None = None
    end_id: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end_id is not None and self.end_id in (self.empty_id, self.start_id):
            raise gs.GrainspeechError(f"{self.describe()}: end_id must differ from empty_id and start_id.")

    @property
    def key(self) -> str:
        return self.name or self.array.replace(".", "_")

    def reads_from(self) -> str:
        return self.array

    def reading_from(self, source: str) -> "Codes":
        return dataclasses.replace(self, array=source, name=self.key)

    def shifts(self, codebooks: int) -> list[int]:
        if self.delays and len(self.delays) != codebooks:
            raise gs.GrainspeechError(f"{self.describe()} needs a delay for each of {codebooks} codebooks.")
        return [self.lead + delay for delay in self.delays or range(codebooks)]

    def undelay(self, steps: Any) -> Any:
        """The (..., frames, codebooks) that (..., steps, codebooks) hold, in numpy, JAX or torch.

        A prompt stays, and so does the frame of `end_id`.

        >>> gs.targets.Codes("codes", 9).undelay(np.array([[9, 9], [0, 9], [2, 1], [9, 3]])).tolist()
        [[0, 1], [2, 3]]
        """
        shifts = np.array(self.shifts(steps.shape[-1]))
        return steps[..., np.arange(steps.shape[-2] - shifts.max())[:, None] + shifts, np.arange(len(shifts))]

    def bind(self, examples: gs.Examples) -> "BoundCodes":
        return BoundCodes(self, examples)


class BoundCodes:
    def __init__(self, field: Codes, examples: gs.Examples) -> None:
        self._field = field
        self._array = examples.array(field.array)
        self.checksum = examples.checksum(field.array)
        if self._array.dtype.kind not in "iu" or len(self._array.frame_shape) > 1:
            raise gs.GrainspeechError(
                f"{field.describe()} needs integers, (frames, codebooks), and a frame is {self._array.dtype} "
                f"{self._array.frame_shape}."
            )
        self._shifts = field.shifts(int(np.prod(self._array.frame_shape)))
        self._end_frames = 0 if field.end_id is None else 1
        self._prompt_frames = self._longest_prompt = 0
        self.steps_per_second = self._array.frame_rate  # for pages
        if field.prompt:
            if field.prompt not in examples.partner_names or not self._array.frame_rate:
                raise gs.GrainspeechError(
                    f"{field.describe()} needs with_partner({field.prompt!r}, ...), and an array with a frame rate."
                )
            partners = examples.partner(field.prompt)
            prompts = partners.array(field.array)
            self._longest_prompt = max(int(prompts.lengths(indices).max()) for indices in partners.chunks())
            self._prompt_frames = self._room_for_prompt(self._array.frame_rate)

    def _room_for_prompt(self, frame_rate: float) -> int:
        field = self._field
        if field.prompt_seconds is None:
            return self._longest_prompt
        limit = round(field.prompt_seconds * frame_rate)
        if field.end_id is not None:
            return min(limit, self._longest_prompt)
        if limit > self._longest_prompt:  # release 0.2.0 planned for the limit, and its checkpoints must go on
            warnings.warn(
                f"{field.describe()}: every row has room for a prompt of {limit} frames, and the longest has "
                f"{self._longest_prompt}. Pass prompt_seconds=None to save that padding.",
                stacklevel=1,
            )
        return limit

    def specs(self, examples: gs.Examples) -> Mapping[str, gs.Spec]:
        key = self._field.key
        if self._prompt_frames < self._longest_prompt and (texts := partners_texts(examples, self._field.prompt)):
            warnings.warn(
                f"{texts[0]!r} is the whole text of the prompt, and {key!r} has only a stretch of its codes. "
                "Pass prompt_seconds=None.",
                stacklevel=1,
            )
        shape = (None, len(self._shifts))
        longest = max(int(self._lengths(indices).max()) for indices in examples.chunks())
        codes = functools.partial(gs.Spec, shape, "int32", pad_value=self._field.empty_id)
        specs = {
            key: codes(lengths=self._lengths, max_length=longest, describes="frames"),
            f"{key}_mask": gs.Spec(shape, "bool", like=key),
        }
        return specs | ({f"{key}_prompt_frames": gs.Spec((), "int32")} if self._field.prompt else {})

    def _lengths(self, indices: Any) -> Any:
        return self._array.lengths(indices) + self._prompt_frames + self._end_frames + max(self._shifts)

    def _delayed(self, frames: NDArray[Any], before: int, after: int) -> NDArray[Any]:
        steps = np.full((len(frames) + max(self._shifts), len(self._shifts)), after, np.int64)
        for codebook, shift in enumerate(self._shifts):
            steps[:shift, codebook], steps[shift : shift + len(frames), codebook] = before, frames[:, codebook]
        return steps

    def load(self, rows: gs.Rows) -> Mapping[str, Any]:
        field = self._field
        shape = (-1, len(self._shifts))
        start_id = field.empty_id if field.start_id is None else field.start_id
        own = [codes.reshape(shape) for codes in rows.column(field.array)]
        prompts = [codes[:0] for codes in own]
        if field.prompt:
            whole = [codes.reshape(shape) for codes in rows.partner(field.prompt).column(field.array)]
            starts = rows.below(f"{field.key} prompt", np.array(list(map(len, whole))) - self._prompt_frames + 1)
            prompts = [codes[start:][: self._prompt_frames] for codes, start in zip(whole, starts, strict=True)]
        made: dict[str, Any] = {field.key: [], f"{field.key}_mask": []}
        for example, prompt, codes in zip(rows, prompts, own, strict=True):
            frames = np.concatenate([prompt, codes]).astype(np.int64)
            if ((frames == field.empty_id) | (frames == start_id)).any():
                raise gs.GrainspeechError(
                    f"{field.describe()}: example {example['id']!r} has empty_id or start_id as a code."
                )
            if field.end_id is not None:
                if (frames == field.end_id).any():
                    raise gs.GrainspeechError(f"{field.describe()}: example {example['id']!r} has end_id as a code.")
                frames = np.pad(frames, ((0, 1), (0, 0)), constant_values=field.end_id)
            is_own = np.broadcast_to(np.arange(len(frames))[:, None] >= len(prompt), frames.shape)
            made[field.key].append(self._delayed(frames, start_id, field.empty_id))
            made[f"{field.key}_mask"].append(self._delayed(is_own, 0, 0).astype(bool))
        return made | ({f"{field.key}_prompt_frames": list(map(len, prompts))} if field.prompt else {})
