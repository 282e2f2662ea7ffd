"""Fine-tunes Whisper with transformers' Seq2SeqTrainer, and reports the word error rate before and after.

It takes two corpora with a `text` column, and any option of `Seq2SeqTrainingArguments`.
"""

import jiwer
import transformers
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

import grainspeech as gs
from grainspeech.hf import Seq2SeqTrainer


def make_loader(folder: str, processor: transformers.WhisperProcessor, language: str, rows: int) -> gs.Loader:
    extractor = processor.feature_extractor
    log_mel = gs.features.WhisperLogMel(features=extractor.feature_size, seconds=extractor.chunk_length)
    fields = [gs.Features(log_mel, audio=gs.Audio(channels=1)), gs.targets.Whisper(processor, language=language)]
    return gs.Loader(gs.Corpus(folder).filter(max_duration=extractor.chunk_length), gs.Fixed(rows), fields)


def main() -> None:
    parser = transformers.HfArgumentParser(transformers.Seq2SeqTrainingArguments, description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", default="en")
    parser.add_argument("--rows", type=int, default=16, help="in a batch")
    parser.set_defaults(predict_with_generate=True)
    arguments, options = parser.parse_args_into_dataclasses()
    processor = transformers.WhisperProcessor.from_pretrained(options.model)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(options.model)
    model.generation_config.update(language=options.language, task="transcribe", forced_decoder_ids=None)

    def words(rows) -> list[str]:
        return [BasicTextNormalizer()(processor.decode(ids[ids >= 0], skip_special_tokens=True)) for ids in rows]

    trainer = Seq2SeqTrainer(
        model,
        arguments,
        train_dataset=make_loader(options.train, processor, options.language, options.rows),
        eval_dataset=make_loader(options.test, processor, options.language, options.rows),
        compute_metrics=lambda output: {"wer": jiwer.wer(words(output.label_ids), words(output.predictions))},
    )
    before = trainer.evaluate()["eval_wer"]
    trainer.train(arguments.resume_from_checkpoint)
    print(f"WER: {before:.1%} before, {trainer.evaluate()['eval_wer']:.1%} after")


if __name__ == "__main__":
    main()
