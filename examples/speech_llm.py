"""Joins Whisper's encoder to SmolLM2, trains the two to transcribe, and reports the word error rate.

It takes a folder of audio and transcripts, or anything else that `grainspeech convert` reads, and any option of
`Seq2SeqTrainingArguments`. The model is transformers' Qwen2-Audio, put together from those two.
"""

from pathlib import Path

import jiwer
import transformers
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

import grainspeech as gs
from grainspeech.hf import Seq2SeqTrainer

PLACEHOLDER = "<|AUDIO|>"
MESSAGES = [{"role": "user", "content": "{audio}Write down what is said."}, {"role": "assistant", "content": "{text}"}]


def make_loaders(folder: str, stored: Path, tokenizer, encoder, tokens: int) -> tuple[gs.Loader, gs.Loader]:
    if not stored.exists():
        gs.convert(folder, stored, sample_rate=16000)
    seconds = encoder.max_source_positions // 50
    train, test = gs.Corpus(stored).filter(max_duration=seconds).split([0.9, 0.1])
    log_mel = gs.features.WhisperLogMel(features=encoder.num_mel_bins, seconds=seconds)
    audio = gs.Features(log_mel, name="audio", audio=gs.Audio(name="waveform", channels=1))
    answers = gs.targets.Chat(tokenizer, MESSAGES)
    prompts = gs.targets.Chat(tokenizer, MESSAGES, prompt_only=True)
    batching = gs.Buckets(tokens=tokens)
    return gs.Loader(train, batching, [audio, answers]), gs.Loader(test, batching, [audio, prompts], shuffle=False)


def make_model(llm: str, whisper: str, seconds: int):
    """The encoder is frozen. It keeps only its first positions, which saves most of its work on short clips."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(llm)
    tokenizer.add_tokens([PLACEHOLDER], special_tokens=True)
    decoder = transformers.AutoModelForCausalLM.from_pretrained(llm, dtype="float32")
    decoder.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    encoder = transformers.WhisperModel.from_pretrained(whisper).encoder
    sizes = ("num_mel_bins", "d_model", "encoder_layers", "encoder_attention_heads", "encoder_ffn_dim")
    config = transformers.Qwen2AudioConfig(
        audio_config={name: getattr(encoder.config, name) for name in sizes} | {"max_source_positions": 50 * seconds},
        text_config=decoder.config.to_dict(),
        audio_token_index=tokenizer.convert_tokens_to_ids(PLACEHOLDER),
    )
    model = transformers.Qwen2AudioForConditionalGeneration(config)
    weights = encoder.state_dict()
    weights["embed_positions.weight"] = weights["embed_positions.weight"][: 50 * seconds]
    model.model.audio_tower.load_state_dict(weights)
    model.model.audio_tower.requires_grad_(False)
    model.model.language_model.load_state_dict(decoder.model.state_dict())
    model.lm_head.load_state_dict(decoder.lm_head.state_dict())
    model.generation_config.update(eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.eos_token_id)
    return model, tokenizer


def transcribe(trainer: Seq2SeqTrainer, prompts: gs.Loader, tokenizer) -> list[str]:
    """Each example's answer, in the corpus's order."""
    return [tokenizer.decode(ids[ids >= 0], skip_special_tokens=True) for ids in trainer.predict(prompts).predictions]


def main() -> tuple[Seq2SeqTrainer, gs.Loader, list[str]]:
    parser = transformers.HfArgumentParser(transformers.Seq2SeqTrainingArguments, description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--corpus", type=Path, default=Path("corpora/speech_llm"), help="where it is converted to")
    parser.add_argument("--llm", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--whisper", default="openai/whisper-tiny")
    parser.add_argument("--seconds", type=int, default=30, help="of the longest clip that is used")
    parser.add_argument("--tokens", type=int, default=2000, help="in a batch")
    parser.set_defaults(predict_with_generate=True, generation_max_length=200)
    arguments, options = parser.parse_args_into_dataclasses()
    transformers.set_seed(arguments.seed)
    model, tokenizer = make_model(options.llm, options.whisper, options.seconds)
    with arguments.main_process_first():
        train, test = make_loaders(options.folder, options.corpus, tokenizer, model.config.audio_config, options.tokens)

    trainer = Seq2SeqTrainer(model, arguments, train_dataset=train, processing_class=tokenizer)
    trainer.train(arguments.resume_from_checkpoint)
    texts = transcribe(trainer, test, tokenizer)
    normalize = BasicTextNormalizer()
    rate = jiwer.wer(list(map(normalize, test.corpus.column("text"))), list(map(normalize, texts)))
    print(f"WER: {rate:.1%} on {len(texts)} held-out clips")
    return trainer, test, texts


if __name__ == "__main__":
    main()
