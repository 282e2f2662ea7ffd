"""Fine-tunes wav2vec2 by CTC with transformers' Trainer, and reports the word error rate before and after.

It takes two corpora with a `text` column, and any option of `TrainingArguments`. Under torchrun it uses every process.
"""

import jiwer
import transformers

import grainspeech as gs
from grainspeech.hf import Trainer


def make_loader(folder: str, tokenizer: transformers.PreTrainedTokenizerBase, seconds: float) -> gs.Loader:
    audio = gs.Audio(sample_rate=16000, channels=1, transforms=[gs.transforms.Standardize()])
    tokens = gs.Tokens("text", tokenizer, normalize=["upper", "no_punctuation"])
    corpus = gs.Corpus(folder).filter(tokens=tokens, ctc={"sample_rate": 16000, "size": 400, "hop": 320})
    return gs.Loader(corpus, gs.Buckets(seconds), [audio, tokens])


def main() -> None:
    parser = transformers.HfArgumentParser(transformers.TrainingArguments, description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--seconds", type=float, default=100, help="of audio in a batch")
    arguments, options = parser.parse_args_into_dataclasses()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    # This checkpoint has no embedding for masked frames.
    model = transformers.AutoModelForCTC.from_pretrained(options.model, ctc_loss_reduction="mean", mask_time_prob=0.0)
    model.freeze_feature_encoder()

    def word_errors(output: transformers.EvalPrediction) -> dict[str, float]:
        said = [tokenizer.decode(ids[ids >= 0], group_tokens=False) for ids in output.label_ids]
        return {"wer": jiwer.wer(said, [tokenizer.decode(ids[ids >= 0]) for ids in output.predictions])}

    trainer = Trainer(
        model,
        arguments,
        train_dataset=make_loader(options.train, tokenizer, options.seconds),
        eval_dataset=make_loader(options.test, tokenizer, options.seconds),
        compute_metrics=word_errors,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(dim=-1),
    )
    before = trainer.evaluate()["eval_wer"]
    trainer.train(arguments.resume_from_checkpoint)
    print(f"WER: {before:.1%} before, {trainer.evaluate()['eval_wer']:.1%} after")


if __name__ == "__main__":
    main()
