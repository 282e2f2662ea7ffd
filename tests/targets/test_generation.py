"""Prompts, drawn text and `predict_with_generate`, against transformers on one example at a time."""

import numpy as np
import pytest
import torch
import transformers
from speech_models import audio_language_model, chat_tokenizer, generating_whisper, whisper_tokenizer

import grainspeech as gs
from grainspeech.features import WhisperLogMel
from grainspeech.hf import Seq2SeqTrainer
from grainspeech.targets import Chat, Whisper
from helpers import check_guarantees, noise, one_batch, refused, written

pytestmark = pytest.mark.usefixtures("here")
SIGNALS = [noise(3000 + 2711 * i, i) / np.float32(32768) for i in range(5)]
TEXTS = ["a", "bb", "", "cab", "b"]
LANGUAGES = ["en", "zh", "de", "zh", "en"]
TASKS = ["transcribe", "translate", "translate", "transcribe", "transcribe"]
WRAPPED = "<|audio_bos|>{audio}<|audio_eos|>"
ASK = [{"role": "user", "content": WRAPPED + "In {lang}."}, {"role": "assistant", "content": "{text}"}]
HEARD = gs.Features(WhisperLogMel(seconds=2), name="audio", audio=gs.Audio(name="waveform"))


@pytest.fixture
def speech():
    columns = zip(SIGNALS, TEXTS, LANGUAGES, TASKS, strict=True)
    return written(
        {"audio": one, "sample_rate": 16000, "text": text, "lang": lang, "task": task}
        for one, text, lang, task in columns
    )


def trainer_of(model, **options):
    arguments = transformers.Seq2SeqTrainingArguments(
        "run", use_cpu=True, predict_with_generate=True, disable_tqdm=True
    )
    return Seq2SeqTrainer(model, arguments, **options)


def own_prompt(index, tokenizer):
    processor = transformers.Qwen2AudioProcessor(transformers.WhisperFeatureExtractor(chunk_length=2), tokenizer)
    content = ASK[0]["content"].format(audio="<|AUDIO|>", lang=LANGUAGES[index])
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
    )
    return processor(text=text, audio=[SIGNALS[index]], sampling_rate=16000, return_tensors="pt")


def test_prompts_are_the_processor_s_padded_on_the_left(speech):
    tokenizer = chat_tokenizer()
    unanswered = speech.with_column("text", [None] * 5)
    for batch in check_guarantees(unanswered, gs.Fixed(2, shapes=2), [HEARD, Chat(tokenizer, ASK, prompt_only=True)]):
        listed = [own_prompt(index, tokenizer)["input_ids"][0].tolist() for index in batch["index"]]
        width = batch["input_ids"].shape[1]
        expected = tokenizer.pad({"input_ids": listed}, padding="max_length", max_length=width, padding_side="left")
        assert [batch[key].tolist() for key in expected] == list(expected.values()) and "labels" not in batch
        assert (batch["audio_token_start"] == (batch["input_ids"] == 259).argmax(axis=1)).all()
    with refused("cannot be packed"):
        gs.Loader(speech, gs.Packed(tokens=200, rows=1), [HEARD, Chat(tokenizer, ASK, prompt_only=True)])
    with refused("max_length is 9"):
        one_batch(speech, HEARD, Chat(tokenizer, ASK, prompt_only=True, max_length=9))


@pytest.mark.parametrize("prompt_only", [False, True])
def test_a_chat_s_answers_are_those_of_each_prompt_alone(speech, prompt_only):
    tokenizer, model = chat_tokenizer(), audio_language_model()
    model.generation_config.update(pad_token_id=tokenizer.pad_token_id)
    loader = gs.Loader(speech, gs.Fixed(3), [HEARD, Chat(tokenizer, ASK, prompt_only=prompt_only)])
    trainer = trainer_of(
        model, processing_class=tokenizer, compute_metrics=lambda output: {"rows": len(output.predictions)}
    )
    output = trainer.predict(loader, max_length=6)
    alone = [model.generate(**own_prompt(index, tokenizer), max_new_tokens=6)[0, -6:].tolist() for index in range(5)]
    assert output.predictions.tolist() == alone and len(set(map(tuple, alone))) > 1
    assert output.metrics["test_rows"] == 5 and ("test_loss" in output.metrics) != prompt_only
    if not prompt_only:
        assert list(map(loader.fields["chat"].decode, output.label_ids)) == [f"{text}<|im_end|>" for text in TEXTS]


@pytest.mark.filterwarnings("ignore")
def test_whisper_generates_each_row_under_its_own_language_task_and_prompt(speech):
    tokenizer = whisper_tokenizer()
    model = generating_whisper(tokenizer, seconds=2, init_std=1.0)
    field = Whisper(
        tokenizer, language="lang", task="task", prompt=lambda example, rng: example["text"][1:], prompt_length=4
    )
    openings = []

    def note(module, given, named):
        """A random model hardly heeds its opening, so that is compared too."""
        if named.get("labels") is None and named["decoder_input_ids"].shape[1] > 1:
            openings.extend(map(tuple, named["decoder_input_ids"].tolist()))

    model.register_forward_pre_hook(note, with_kwargs=True)
    predictions = (
        trainer_of(model).predict(gs.Loader(speech, gs.Fixed(4), [HEARD, field]), max_new_tokens=5).predictions
    )
    ours = openings.copy()
    openings.clear()
    extract = transformers.WhisperFeatureExtractor(chunk_length=2)

    def alone(index):
        options = {"language": LANGUAGES[index], "task": TASKS[index]}
        if TEXTS[index][1:]:
            options["prompt_ids"] = torch.tensor(tokenizer.get_prompt_ids(TEXTS[index][1:]))
        features = extract(SIGNALS[index], sampling_rate=16000, return_tensors="pt").input_features
        return model.generate(features, max_new_tokens=5, **options)[0].tolist()

    assert [row[:5].tolist() for row in predictions] == list(map(alone, range(5)))
    assert len(set(ours)) == 4 and sorted(ours) == sorted(openings)


def test_messages_are_drawn_anew_in_each_epoch(speech):
    def draw(example, rng):
        question = rng.choice(["What?", "Say it.", "Well?"])
        return [
            {"role": "user", "content": "{audio}" + question},
            {"role": "assistant", "content": [{"type": "text", "text": "{x}"}]},
        ]

    chat = Chat(chat_tokenizer(), draw, max_length=80)
    decode = gs.Loader(speech, gs.Fixed(5), [HEARD, chat]).fields["chat"].decode
    batches = check_guarantees(speech, gs.Fixed(5), [HEARD, chat], shuffle=False)
    first, second = ([decode(row) for row in batch["input_ids"]] for batch in batches)
    assert first != second and len({row.split("<|AUDIO|>")[-1][:4] for row in first + second}) == 3
    assert decode(batches[0]["labels"][0]) == "{x}<|im_end|>"
    with refused("needs max_length"):
        Chat(chat_tokenizer(), draw)
    with refused("list of messages"):
        one_batch(speech, HEARD, Chat(chat_tokenizer(), lambda example, rng: "Hi", max_length=9))


def test_whisper_s_prompt_is_drawn_within_its_bound(speech):
    def biasing(example, rng):
        return " ".join(rng.choice(["ann", "bo", "cy"], rng.integers(0, 4)))

    config = {"corpus": speech, "batching": {"fixed": {"size": 5}}, "shuffle": False, "epochs": 2}
    config["fields"] = [
        {"whisper": {"tokenizer": whisper_tokenizer(), "language": "en", "prompt": "biasing", "prompt_length": 6}}
    ]
    loader = gs.Loader.from_config(config, functions={"biasing": biasing})
    plain = one_batch(speech, Whisper(whisper_tokenizer(), language="en"))
    prompts = []
    for batch in loader:
        assert batch["labels"].shape[1] == plain["labels"].shape[1] + 7
        assert batch["labels"][batch["labels"] >= 0].tolist() == plain["labels"][plain["labels"] >= 0].tolist()
        prompts.append((batch["labels"] >= 0).argmax(axis=1).tolist())
    assert prompts[0] != prompts[1] and max(map(max, prompts)) == 7


def test_standard_codes_become_whisper_s(speech):
    view = speech.with_column("lang", ["jv", "nb-NO", "en", "cmn_hans_cn", "fil_ph"])
    tokenizer = whisper_tokenizer()
    labels = one_batch(view, Whisper(tokenizer, language="lang"))["labels"]
    assert tokenizer.convert_ids_to_tokens(labels[[0, 1, 3, 4], 0]) == ["<|jw|>", "<|no|>", "<|zh|>", "<|tl|>"]


def test_a_filter_counts_the_tokens_that_a_row_gets(speech):
    for field, key in (
        (Chat(chat_tokenizer(), ASK), "input_ids"),
        (Whisper(whisper_tokenizer(), language="lang"), "labels"),
    ):
        lengths = one_batch(speech, HEARD, field)[f"{key}_lengths"].tolist()
        for length in set(lengths):
            kept = speech.filter(tokens=field, where=f"tokens == {length}").column("id")
            assert kept == [name for name, own in zip(speech.column("id"), lengths, strict=True) if own == length]
    tight = Whisper(whisper_tokenizer(), language="lang", max_length=6)
    assert len(one_batch(speech.filter(tokens=tight, where="tokens <= 6"), tight)["labels"]) == 4


def test_a_template_that_rewrites_earlier_turns_has_its_last_in_the_loss(speech):
    tokenizer = chat_tokenizer()
    thinking = "{% if loop.last and message.role == 'assistant' %}<think></think>{% endif %}{{ message.content }}"
    tokenizer.chat_template = tokenizer.chat_template.replace("{{ message.content }}", thinking)
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}, *ASK]
    loader = gs.Loader(speech, gs.Fixed(1), [HEARD, Chat(tokenizer, messages, loss="last")], shuffle=False)
    assert loader.fields["chat"].decode(loader.batches[0]["labels"][0]) == "<think></think>a<|im_end|>"
    with refused("loss='last'"):
        one_batch(speech, HEARD, Chat(tokenizer, messages))


def test_audio_that_gets_no_tokens_gets_a_warning(speech):
    messages = [{"role": "user", "content": "{question}"}, ASK[1]]
    with pytest.warns(UserWarning, match="do not use 'audio'"), pytest.warns(UserWarning, match="stays literal"):
        one_batch(speech.with_column("question", ["{audio}What?"] * 5), HEARD, Chat(chat_tokenizer(), messages))
    stored = speech.with_column("messages", [[{"role": "assistant", "content": "Hi"}]] * 5)
    with pytest.warns(UserWarning, match="do not use 'audio'"):
        gs.Loader(stored, gs.Fixed(1), [HEARD, Chat(chat_tokenizer(), column="messages")])
