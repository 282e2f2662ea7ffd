"""Against transformers' chat templates, its Qwen2-Audio processor, and models that are given one example at a time."""

import numpy as np
import pytest
import torch
import transformers
from speech_models import audio_language_model, chat_tokenizer, language_model, weights_of

import grainspeech as gs
from grainspeech.features import WhisperLogMel
from grainspeech.hf import Seq2SeqTrainer, Trainer
from grainspeech.targets import Chat, flatten
from grainspeech.torch import TorchLoader
from helpers import check_guarantees, needs_models, noise, one_batch, refused, written

pytestmark = pytest.mark.usefixtures("here")
ASK = [{"role": "user", "content": "{audio}Say it."}, {"role": "assistant", "content": "{text}"}]
SIGNALS = [noise(3000 + 2711 * i, i) / np.float32(32768) for i in range(8)]


def said(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


@pytest.fixture
def mixed():
    """Plain clips; a conversation with two recordings, the second first; and text alone."""
    parts = [{"type": "audio", "audio": "second"}, {"type": "text", "text": " or "}, {"type": "audio"}]
    spoken = [
        {"audio": signal, "sample_rate": 16000, "text": "abc"[i % 3] * (i + 1)} for i, signal in enumerate(SIGNALS)
    ]
    spoken[2] |= {"second": SIGNALS[7], "messages": said(parts, "The first.")}
    texts = ({"audio": None, "messages": said("Hi {x}", "Yes" * count, "And?", "No.")} for count in (1, 4))
    return gs.Corpus([written(spoken, streams=["second"]), written(texts)])


def features(seconds=2):
    return [
        gs.Features(
            WhisperLogMel(seconds=seconds), name=name, audio=gs.Audio(name=f"{name}s", stream=name, optional=True)
        )
        for name in ("audio", "second")
    ]


def alone(index, tokenizer):
    """One example of `mixed`, as transformers' processor makes it, with the loss on the answers."""
    audio = "<|audio_bos|><|AUDIO|><|audio_eos|>"
    if index >= 8:
        messages, signals = said("Hi {x}", "Yes" * (1, 4)[index - 8], "And?", "No."), None
    elif index == 2:
        messages, signals = said(f"{audio} or {audio}", "The first."), [SIGNALS[7], SIGNALS[2]]
    else:
        messages, signals = said(f"{audio}Say it.", "abc"[index % 3] * (index + 1)), [SIGNALS[index]]
    processor = transformers.Qwen2AudioProcessor(transformers.WhisperFeatureExtractor(chunk_length=2), tokenizer)
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    inputs = dict(processor(text=text, audio=signals, sampling_rate=16000, return_tensors="pt"))
    ids, labels = inputs["input_ids"][0].tolist(), torch.full_like(inputs["input_ids"], -100)
    opening, end = tokenizer.encode("<|im_start|>assistant\n"), tokenizer.convert_tokens_to_ids("<|im_end|>")
    for start in (i + len(opening) for i in range(len(ids)) if ids[i : i + len(opening)] == opening):
        labels[0, start : ids.index(end, start) + 1] = torch.tensor(ids[start : ids.index(end, start) + 1])
    return inputs | {"labels": labels}


def with_audio_template():
    tokenizer = chat_tokenizer()
    parts = (
        "{% for part in message.content %}{{ part.text or '<|audio_bos|><|AUDIO|><|audio_eos|>' * ('audio' in part) }}"
    )
    content = (
        f"{{% if message.content is string %}}{{{{ message.content }}}}{{% else %}}{parts}{{% endfor %}}{{% endif %}}"
    )
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ message.content }}", content)
    return tokenizer


def test_ids_and_labels_are_the_processor_s(mixed):
    tokenizer = with_audio_template()
    batch = one_batch(mixed, *features(), Chat(tokenizer, ASK, column="messages"))
    for index, length in enumerate(batch["input_ids_lengths"]):
        expected = alone(index, tokenizer)
        assert [batch[key][index, :length].tolist() for key in ("input_ids", "labels")] == [
            expected[key][0].tolist() for key in ("input_ids", "labels")
        ]
    assert (batch["loss_mask"] == (batch["labels"] != -100)).all() and not batch["audio_lengths"][8:].any()
    is_audio = batch["input_ids"][2] == tokenizer.convert_tokens_to_ids("<|AUDIO|>")
    spans = [
        batch[f"{name}_token_start"][2] + np.arange(batch[f"{name}_token_count"][2]) for name in ("second", "audio")
    ]
    assert np.flatnonzero(is_audio).tolist() == np.concatenate(spans).tolist()


@pytest.mark.parametrize("stride", [47, pytest.param(1, marks=needs_models)])
def test_placeholder_counts_are_qwen2_audio_s_for_every_length(stride):
    """The processor's count changes only between frames, so both sides of every such edge cover all lengths."""

    class MaskOnly(transformers.WhisperFeatureExtractor):
        def _torch_extract_fbank_features(self, waveform, device="cpu"):
            return np.zeros((len(waveform), 1, 1), np.float32)

    tokenizer, lengths = (
        chat_tokenizer(),
        [edge + side for edge in [*range(0, 480_000, 160 * stride), 480_000] for side in (0, 1)][1:-1],
    )
    processor = transformers.Qwen2AudioProcessor(transformers.WhisperFeatureExtractor(), tokenizer)
    processor.feature_extractor, silence, expected = MaskOnly(), np.zeros(480_000, np.float32), []
    for some in np.array_split(lengths, 150 // stride):
        made = processor(text=["<|AUDIO|>"] * len(some), audio=[silence[:n] for n in some], sampling_rate=16000)
        expected += [ids.count(processor.audio_token_id) for ids in made.input_ids]
    corpus = written([{"audio": silence, "sample_rate": 16000, "text": "a"}])
    for field in (gs.Audio(), gs.Features(WhisperLogMel(), name="audio")):
        bound = gs.Loader(corpus, gs.Fixed(1), [field, Chat(tokenizer, ASK)]).fields["chat"]
        steps = np.array(lengths) if isinstance(field, gs.Audio) else field.source.count(np.array(lengths))
        assert bound._counts("audio", steps).tolist() == expected and expected[-1] == 750


@pytest.mark.parametrize(
    ("formula", "counts"), [("qwen3_omni", [7, 13, 14, 403]), ("ultravox", [4, 7, 7, 195]), (np.sign, [1] * 4)]
)
def test_other_encoders(formula, counts):
    corpus = written({"audio": noise(frames), "sample_rate": 100, "text": "a"} for frames in (50, 100, 101, 3100))
    batch = one_batch(corpus, gs.Audio(), Chat(chat_tokenizer(), ASK, audio_tokens=formula))
    assert batch["audio_token_count"].tolist() == counts


@pytest.mark.parametrize("batching", [gs.Buckets(tokens=300, shapes=3), gs.Packed(tokens=200, rows=2)], ids=str)
def test_placeholders_follow_transforms_and_partners(corpus, batching):
    view = corpus.filter(max_duration=2).with_partner("voice", different="label")
    fields = [gs.Audio(transforms=[gs.transforms.Speed([0.5, 2])]), gs.Audio(name="voice", stream="voice", crop=0.5)]
    chat = Chat(chat_tokenizer(), said("{voice} {audio}", "{label}"), audio_tokens=lambda samples: samples // 800)
    for batch in check_guarantees(view, batching, [*fields, chat]):
        assert (batch["audio_token_count"] == batch["audio_lengths"] // 800).all()
        assert (batch["input_ids"] == 259).sum() == (batch["audio_token_count"] + batch["voice_token_count"]).sum()


@pytest.mark.parametrize("name", ["tiny", pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=needs_models)])
def test_each_example_s_loss_is_the_same_packed_and_alone(name):
    tokenizer = chat_tokenizer() if name == "tiny" else transformers.AutoTokenizer.from_pretrained(name)
    model = (
        language_model() if name == "tiny" else transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    )
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|AUDIO|>"]})
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    texts = ["Good morning.", "It is late, and we should go.", "No.", "Seven, eight, nine."]
    corpus = written({"audio": SIGNALS[i], "sample_rate": 16000, "text": text} for i, text in enumerate(texts))
    fields = [gs.Audio(), Chat(tokenizer, ASK)]

    @torch.no_grad()
    def losses(ids, labels, **inputs):
        logits = model(ids.long(), use_cache=False, **inputs).logits
        return torch.nn.functional.cross_entropy(logits.mT, labels.long().roll(-1, 1), reduction="none")

    singles = TorchLoader(gs.Loader(corpus, gs.Fixed(1), fields))
    _, expected = gs.gather((one, losses(one["input_ids"], one["labels"]).sum(1)) for one in singles)
    packed = gs.Loader(corpus, gs.Packed(tokens=170, rows=3), fields)
    (batch,), (flat,) = TorchLoader(packed), TorchLoader(packed.map(flatten))
    assert batch["valid"].sum(1).max() > 1 and not batch["valid"][-1].any()
    each = losses(batch["input_ids"], batch["labels"], position_ids=batch["input_ids_positions"].long())
    summed = torch.zeros(3, 9).scatter_add(1, batch["input_ids_segment_ids"].long(), each)[
        :, 1 : 1 + batch["valid"].shape[1]
    ]
    np.testing.assert_allclose(gs.gather([(batch, summed)])[1], expected, rtol=1e-3)
    each = losses(flat["input_ids"], flat["labels"], position_ids=flat["position_ids"])[0]
    summed = [part.sum() for part in each.tensor_split(flat["cu_seq_lens_q"][1:-1].tolist())]
    np.testing.assert_allclose(gs.gather([(flat, summed)])[1], expected, rtol=1e-3)

    rows = flat["input_ids"][0].tensor_split(flat["cu_seq_lens_q"][1:-1].tolist())
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    for key, values in collate([{"input_ids": row.tolist()} for row in rows]).items():
        assert key == "labels" or (
            np.array_equal(flat[key], values) and np.asarray(flat[key]).dtype == np.asarray(values).dtype
        )


@pytest.mark.parametrize("batching", [gs.Fixed(12), gs.Packed(tokens=400, rows=4)], ids=str)
def test_a_trainer_s_update_of_qwen2_audio_is_that_of_the_examples_alone(mixed, batching):
    tokenizer, model, expected = with_audio_template(), audio_language_model(), audio_language_model()
    options = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "max_steps": 1, "save_strategy": "no"}
    loader = gs.Loader(mixed, batching, [*features(), Chat(tokenizer, ASK, column="messages")])
    Trainer(model, transformers.TrainingArguments("run", use_cpu=True, **options), train_dataset=loader).train()
    examples = [alone(index, tokenizer) for index in range(10)]
    counts = [int((inputs["labels"] != -100).sum()) for inputs in examples]
    (
        sum(expected(**inputs).loss * count for inputs, count in zip(examples, counts, strict=True)) / sum(counts)
    ).backward()
    torch.optim.SGD(expected.parameters(), 0.1).step()
    np.testing.assert_allclose(weights_of(model), weights_of(expected), atol=1e-5)


def test_what_would_be_wrong_is_refused(corpus):
    tokenizer = chat_tokenizer()
    for view, messages, cause in [
        (corpus.with_column("text", ["a<|im_end|>"] * 60), ASK, "clip0.*special token"),
        (corpus.with_column("text", ["a", None] * 30), ASK, "clip1.*no value"),
        (corpus, ASK, r"\{text\} is none of"),
        (corpus, said("{audio}{audio}", "a"), "twice"),
        (corpus.with_partner("other"), said("{audio}", "{other.label}"), "max_length"),
        (corpus, [ASK[0], {"role": "gpt", "content": "a"}], "nothing is in the loss.*gpt"),
    ]:
        with refused(cause):
            gs.Loader(view, gs.Fixed(1), [gs.Audio(), Chat(tokenizer, messages)])
    stored = written([{"audio": SIGNALS[0], "sample_rate": 16000, "messages": said("{audio}?", "a")}])
    with refused("not filled in"):
        gs.Loader(stored, gs.Fixed(1), [gs.Audio(), Chat(tokenizer, column="messages")])


def test_channels_do_not_change_the_count_and_formats_apply():
    corpus = written([{"audio": noise(9600, channels=2), "sample_rate": 16000}])
    loader = gs.Loader(corpus, gs.Fixed(1), [gs.Audio(), Chat(chat_tokenizer(), said("{audio}", "{duration:.2f}"))])
    assert loader.batches[0]["audio_token_count"] == 15
    assert loader.fields["chat"].decode(loader.batches[0]["labels"][0]) == "0.60<|im_end|>"


def test_a_whole_translation_beside_a_part_of_the_audio_gets_a_warning(corpus):
    view, chat = corpus.with_column("english", ["Hello."] * 60), Chat(chat_tokenizer(), said("{audio}", "{english}"))
    with pytest.warns(UserWarning, match="'english' is that of the whole recording"):
        gs.Loader(view.windows(1), gs.Fixed(1), [gs.Audio(), chat])
    with pytest.warns(UserWarning, match="cut short"):
        gs.Loader(view, gs.Fixed(1), [gs.Audio(crop=1), chat])


@pytest.mark.parametrize(
    ("make", "fields", "options", "cause"),
    [
        (language_model, features(), {}, "would not hear"),
        (audio_language_model, [gs.Audio()], {}, "Features"),
        (audio_language_model, features(), {"label_smoothing_factor": 0.1}, "does not shift"),
    ],
)
def test_a_trainer_refuses_what_would_mislead(mixed, make, fields, options, cause):
    trainer = Seq2SeqTrainer(make(), transformers.Seq2SeqTrainingArguments("run", use_cpu=True, **options))
    with refused(cause):
        trainer.evaluate(gs.Loader(mixed[:3], gs.Fixed(2), [*fields, Chat(chat_tokenizer(), ASK)]))
