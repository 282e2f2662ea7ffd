"""Trains on long recordings that have no labels: a VAD cuts them, Whisper transcribes the pieces, and the surest stay.

It takes a corpus, a folder for the two layers, and any option of `Seq2SeqTrainingArguments`. Under torchrun, the ranks
share the labelling too. Run again, it goes on from whatever was finished.
"""

import numpy as np
import torch
import transformers

import grainspeech as gs
from grainspeech.hf import Seq2SeqTrainer

RATE = 16000
FRAME = 320  # samples
MARGIN = 10  # frames that are kept on each side of a sound


def find_speech(batch: dict) -> dict:
    """A VAD by loudness, for one recording at a time. A trained one would return the same."""
    (audio,) = batch["audio"]
    levels = np.pad(audio, (0, -len(audio) % FRAME)).reshape(-1, FRAME).std(axis=1)
    is_speech = np.convolve(levels > 0.01, np.ones(2 * MARGIN + 1))[MARGIN:-MARGIN] > 0
    edges = np.flatnonzero(np.diff(is_speech, prepend=False, append=False)) * FRAME
    spans = np.minimum(edges, len(audio)).reshape(-1, 2) / RATE
    return {"supervisions": [[{"start": start, "duration": end - start} for start, end in spans]]}


def main() -> None:
    parser = transformers.HfArgumentParser(transformers.Seq2SeqTrainingArguments, description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("layers")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en")
    parser.add_argument("--rows", type=int, default=16, help="in a batch")
    parser.add_argument("--least_confidence", type=float, default=0.6)
    arguments, options = parser.parse_args_into_dataclasses()
    processor = transformers.WhisperProcessor.from_pretrained(options.model)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model).to(arguments.device)
    model.generation_config.update(language=options.language, task="transcribe", forced_decoder_ids=None)
    bins = processor.feature_extractor.feature_size
    seconds = processor.feature_extractor.chunk_length

    def transcribe(batch: dict) -> dict:
        """The confidence is the geometric mean of the tokens' probabilities."""
        output = model.generate(batch["features"].transpose(1, 2), return_dict_in_generate=True, output_scores=True)
        scores = model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
        is_end = output.sequences[:, -scores.shape[1] :] == processor.tokenizer.eos_token_id
        is_padding = is_end.cumsum(dim=1) > 1
        confidence = scores.masked_fill(is_padding, torch.nan).nanmean(dim=1).exp()
        texts = processor.batch_decode(output.sequences, skip_special_tokens=True)
        return {"text": [text.strip() for text in texts], "confidence": confidence}

    # The data.
    audio, rows = gs.Audio(sample_rate=RATE, channels=1), gs.Fixed(options.rows)
    log_mel = gs.Features(gs.features.WhisperLogMel(features=bins, seconds=seconds), audio=audio)
    cut = gs.annotate(gs.Corpus(options.corpus), find_speech, gs.Fixed(1), [audio], output=f"{options.layers}/vad")
    segments = cut.segments(seconds).filter(max_duration=seconds)
    heard = gs.annotate(segments, transcribe, rows, [log_mel], output=f"{options.layers}/whisper", device=model.device)
    sure = heard.filter(where=f"confidence >= {options.least_confidence}")
    loader = gs.Loader(sure, rows, [log_mel, gs.targets.Whisper(processor, language=options.language)])

    print(f"Training on {len(sure)} of {len(heard)} segments, such as: {sure.column('text', [0])[0]}")
    Seq2SeqTrainer(model, arguments, train_dataset=loader).train(arguments.resume_from_checkpoint)


if __name__ == "__main__":
    main()
