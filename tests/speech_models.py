"""Tiny random models of transformers, with nothing random in their forward pass and nothing that padding changes."""

import tokenizers
import torch
import transformers

NO_DROPOUT = ("hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout", "layerdrop")


def wav2vec2(kind, **options):
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        hidden_size=8,
        intermediate_size=8,
        classifier_proj_size=8,
        num_attention_heads=1,
        num_hidden_layers=1,
        conv_dim=[4, 4],
        conv_kernel=[100, 4],
        conv_stride=[80, 4],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=1,
        feat_extract_norm="layer",
        apply_spec_augment=False,
        mask_time_prob=0,
        **dict.fromkeys(NO_DROPOUT, 0.0) | options,
    )
    return getattr(transformers, f"Wav2Vec2For{kind}")(config)


def whisper(vocab_size=9, seconds=2, **options):
    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 1, "ffn_dim": 8}.items()
    }
    ids = {"pad_token_id": 0, "bos_token_id": 7, "decoder_start_token_id": 7, "eos_token_id": 8} | options
    config = transformers.WhisperConfig(
        vocab_size=vocab_size, d_model=8, max_source_positions=50 * seconds, begin_suppress_tokens=None, **sizes, **ids
    )
    return transformers.WhisperForConditionalGeneration(config)


def generating_whisper(tokenizer, **options):
    """With what `generate` needs to know of the tokenizer's languages and tasks."""
    ids = tokenizer.get_vocab()
    special = {"decoder_start_token_id": ids["<|startoftranscript|>"], "eos_token_id": ids["<|endoftext|>"]}
    model = whisper(len(ids), **special, **options)
    model.generation_config = transformers.GenerationConfig(
        lang_to_id={token: ids[token] for token in ("<|en|>", "<|zh|>", "<|de|>")},
        task_to_id={task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        suppress_tokens=list(range(ids["<|notimestamps|>"] + 1, len(ids))),
        max_length=12,
        **special,
    )
    return model


def weights_of(model):
    return torch.cat([weights.detach().flatten() for weights in model.parameters()]).numpy()


def _byte_vocabulary():
    return {letter: number for number, letter in enumerate(sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()))}


def whisper_tokenizer(**options):
    """transformers' own class, with Whisper's special tokens in their order after a vocabulary of bytes."""
    languages = transformers.models.whisper.tokenization_whisper.LANGUAGES
    names = ["startoftranscript", *languages, "translate", "transcribe", "startoflm", "startofprev", "nospeech"]
    tokenizer = transformers.WhisperTokenizer(_byte_vocabulary(), [], pad_token="<|endoftext|>", **options)
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in (*names, "notimestamps")]})
    tokenizer.add_tokens([f"<|{tick * 0.02:.2f}|>" for tick in range(1501)])
    return tokenizer


CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def chat_tokenizer():
    special = ["<|im_start|>", "<|im_end|>", "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"]
    return transformers.Qwen2Tokenizer(
        _byte_vocabulary(), [], extra_special_tokens=special, chat_template=CHAT_TEMPLATE
    )


TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY |= {"num_key_value_heads": 2, "vocab_size": 262, "initializer_range": 0.5}


def language_model():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY))


def audio_language_model(seconds=2):
    torch.manual_seed(0)
    sizes = {"d_model": 8, "encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 8}
    config = transformers.Qwen2AudioConfig(
        audio_config=sizes | {"num_mel_bins": 80, "max_source_positions": 50 * seconds, "initializer_range": 0.5},
        text_config=TINY | {"model_type": "qwen2"},
        audio_token_index=chat_tokenizer().convert_tokens_to_ids("<|AUDIO|>"),
    )
    return transformers.Qwen2AudioForConditionalGeneration(config)


def save_tokenizers(folder):
    whisper_tokenizer().save_pretrained(folder / "whisper")
    chat_tokenizer().save_pretrained(folder / "llm")
