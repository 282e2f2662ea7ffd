"""Teaches Whisper to transcribe two talkers at once, as "[1] first talker [2] second talker" in order of arrival.

It takes a corpus with the columns `text` and `speaker`, and any option of `Seq2SeqTrainingArguments`. Pairs of whole
utterances are mixed anew in each epoch.
"""

import dataclasses
from typing import Any

import numpy as np
import transformers

import grainspeech as gs
from grainspeech.hf import Seq2SeqTrainer


@dataclasses.dataclass(frozen=True)
class TaggedText(gs.Field):
    """`labels`: the talkers' texts in the order in which they start."""

    tokenizer: Any = dataclasses.field(compare=False)
    max_length: int = 448

    def specs(self, examples):
        return {"labels": gs.Spec((None,), "int32", max_length=self.max_length)}

    def load(self, rows):
        labels = []
        for example, offsets in zip(rows, rows.output("mixture_offsets"), strict=True):
            texts = np.array([example["text"], example["other.text"]])[np.argsort(offsets)]
            tagged = " ".join(f"[{number}] {text}" for number, text in enumerate(texts, 1))
            labels.append(self.tokenizer(tagged).input_ids[1:])  # the model puts the first token back
        return {"labels": labels}


def make_loader(corpus: gs.Corpus, processor: transformers.WhisperProcessor, rows: int, max_length: int):
    extractor = processor.feature_extractor
    pairs = corpus.filter(max_duration=extractor.chunk_length - 0.5).with_partner("other", different="speaker")
    talkers = [gs.Audio(name=name, stream=name, sample_rate=16000, channels=1) for name in ("audio", "other")]
    mixture = gs.targets.Mixture(["audio", "other"], delay=(0.2, 0.5))
    loader = gs.Loader(pairs, gs.Fixed(rows), [*talkers, mixture, TaggedText(processor.tokenizer, max_length)])
    log_mel = gs.features.WhisperLogMel(features=extractor.feature_size, seconds=extractor.chunk_length)

    def with_features(batch):
        features, _ = log_mel(batch["mixture"], batch["mixture_lengths"])
        return batch | {"input_features": features.swapaxes(1, 2)}

    return loader.map(with_features)


def main() -> None:
    parser = transformers.HfArgumentParser(transformers.Seq2SeqTrainingArguments, description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en")
    parser.add_argument("--rows", type=int, default=16, help="in a batch")
    parser.add_argument("--max_length", type=int, default=448, help="tokens of both texts together")
    parser.set_defaults(predict_with_generate=True)
    arguments, options = parser.parse_args_into_dataclasses()
    processor = transformers.WhisperProcessor.from_pretrained(
        options.model, language=options.language, task="transcribe"
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)
    # Whisper never writes a bracket unless its list of suppressed tokens is emptied.
    model.generation_config.update(language=options.language, task="transcribe", suppress_tokens=[])
    train, test = gs.Corpus(options.corpus).split([0.9, 0.1])

    trainer = Seq2SeqTrainer(
        model, arguments, train_dataset=make_loader(train, processor, options.rows, options.max_length)
    )
    trainer.train(arguments.resume_from_checkpoint)
    output = trainer.predict(make_loader(test, processor, options.rows, options.max_length))
    for pair in list(zip(output.label_ids, output.predictions, strict=True))[:10]:
        said, heard = (processor.decode(ids[ids >= 0], skip_special_tokens=True).strip() for ids in pair)
        print(f"said: {said}\nheard: {heard}")


if __name__ == "__main__":
    main()
