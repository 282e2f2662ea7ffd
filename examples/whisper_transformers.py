"""Fine-tunes Whisper with transformers' Seq2SeqTrainer, and reports each language's word error rate before and after.

It takes two corpora with a `text` column, and any option of `Seq2SeqTrainingArguments`.
"""

import jiwer
import transformers
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

import grainspeech as gs
from grainspeech.hf import Seq2SeqTrainer


def make_loader(folder: str, processor: transformers.WhisperProcessor, language: str, rows: int) -> gs.Loader:
    extractor = processor.feature_extractor
    corpus = gs.Corpus(folder).filter(max_duration=extractor.chunk_length)
    if "lang" not in corpus.columns:
        corpus = corpus.with_column("lang", [language] * len(corpus))
    log_mel = gs.features.WhisperLogMel(features=extractor.feature_size, seconds=extractor.chunk_length)
    fields = [gs.Features(log_mel, audio=gs.Audio(channels=1)), gs.targets.Whisper(processor, language="lang")]
    return gs.Loader(corpus, gs.Fixed(rows), fields)


def transcribe(trainer: Seq2SeqTrainer, loader: gs.Loader, processor: transformers.WhisperProcessor) -> list[str]:
    """Each example's text, in the corpus's order, generated under its own language."""
    return [processor.decode(ids[ids >= 0], skip_special_tokens=True) for ids in trainer.predict(loader).predictions]


def error_rates(corpus: gs.Corpus, texts: list[str]) -> dict[str, float]:
    normalize = BasicTextNormalizer()
    rows = list(zip(corpus.column("lang"), map(normalize, corpus.column("text")), map(normalize, texts), strict=True))
    rates = {}
    for language in sorted(set(corpus.column("lang"))):
        _, said, heard = zip(*(row for row in rows if row[0] == language), strict=True)
        rates[language] = jiwer.wer(list(said), list(heard))
    return rates


def main() -> None:
    parser = transformers.HfArgumentParser(transformers.Seq2SeqTrainingArguments, description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en", help="of a corpus that has no column `lang`")
    parser.add_argument("--rows", type=int, default=16, help="in a batch")
    parser.set_defaults(predict_with_generate=True)
    arguments, options = parser.parse_args_into_dataclasses()
    processor = transformers.WhisperProcessor.from_pretrained(options.model)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)
    train = make_loader(options.train, processor, options.language, options.rows)
    test = make_loader(options.test, processor, options.language, options.rows)

    trainer = Seq2SeqTrainer(model, arguments, train_dataset=train)
    before = error_rates(test.corpus, transcribe(trainer, test, processor))
    trainer.train(arguments.resume_from_checkpoint)
    for language, after in error_rates(test.corpus, transcribe(trainer, test, processor)).items():
        print(f"{language} WER: {before[language]:.1%} before, {after:.1%} after")


if __name__ == "__main__":
    main()
