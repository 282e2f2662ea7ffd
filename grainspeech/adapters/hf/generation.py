"""`predict_with_generate` for `Chat` and `Whisper`, whose batches hold the answers as well as the prompts."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from grainspeech.adapters.hf.inputs import IGNORED, ModelInputs

Generate = Callable[..., torch.Tensor]  # from a model's inputs and options of `generate` to ids, (rows, tokens)


def answer_chats(generate: Generate, inputs: ModelInputs, padding_id: int) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The ids that the model answers each row with, and those of the row's own last answer, if it has one."""
    prompts = {key: values for key, values in inputs.items() if key not in ("labels", "loss_mask")}
    ids = inputs["input_ids"]
    is_prompt = inputs["attention_mask"].bool()
    answers = None
    if "labels" in inputs:
        places = torch.arange(ids.shape[1], device=ids.device)
        in_loss = inputs["labels"] != IGNORED
        opens_answer = in_loss & ~torch.nn.functional.pad(in_loss[:, :-1], (1, 0))
        is_prompt = places < (places * opens_answer).amax(dim=1, keepdim=True)
        answers = _padded([row[kept] for row, kept in zip(ids, in_loss & ~is_prompt, strict=True)])
    # Rolled so that every prompt ends in the last column. What comes round to the left is masked.
    ends = ids.shape[1] - is_prompt.flip(1).int().argmax(dim=1)
    width = int(is_prompt.sum(dim=1).max())
    shifts = width - ends
    columns = torch.arange(width, device=ids.device) - shifts[:, None]
    mask = is_prompt.gather(1, columns.clamp(min=0)) & (columns >= 0)
    prompts["attention_mask"] = mask.long()
    prompts["input_ids"] = ids.gather(1, columns.clamp(min=0)).masked_fill(~mask, padding_id)
    for key in [key for key in prompts if key.endswith("_token_start")]:
        prompts[key] = prompts[key] + shifts * (prompts[key] > 0)
    generated = generate(prompts)
    # A model that is given embeddings in place of ids does not repeat them.
    repeats_prompt = torch.equal(generated[:, :width], prompts["input_ids"])
    return generated[:, width:] if repeats_prompt else generated, answers


def transcribe(generate: Generate, inputs: ModelInputs, whisper: Any) -> torch.Tensor:
    """Whisper's ids for each row. `generate` takes a language for each row, and all else once, so rows go in groups."""
    openings = whisper.openings(inputs.facts.index, inputs["decoder_input_ids"].tolist())
    groups = collections.defaultdict(list)
    for row, opening in enumerate(openings):
        groups[opening._replace(language=None)].append(row)
    heard: Mapping[str, Any] = {key: inputs[key] for key in inputs if key not in ("labels", "decoder_input_ids")}
    generated: dict[int, torch.Tensor] = {}
    for shared, rows in groups.items():
        options: dict[str, Any] = {"return_timestamps": shared.is_timed}
        if shared.task:
            options |= {"task": shared.task, "language": [openings[row].language for row in rows]}
        if shared.prompt:
            options["prompt_ids"] = inputs["decoder_input_ids"].new_tensor(shared.prompt)
        made = generate({key: values[rows] for key, values in heard.items()}, **options)
        generated.update(zip(rows, made, strict=True))
    return _padded([generated[row] for row in range(len(openings))])


def _padded(rows: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(rows, batch_first=True, padding_value=IGNORED)
