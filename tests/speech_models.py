"""Tiny random models of transformers, with nothing random in their forward pass and nothing that padding changes."""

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


def weights_of(model):
    return torch.cat([weights.detach().flatten() for weights in model.parameters()]).numpy()
