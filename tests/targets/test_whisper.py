"""Against transformers' tokenizer, given the same text, times and prompt."""

import numpy as np
import pytest
import soundfile
import torch
import transformers
from speech_models import whisper_tokenizer

import grainspeech as gs
from grainspeech.features import WhisperLogMel
from grainspeech.targets import Whisper
from helpers import check_guarantees, librispeech_clips, needs_models, noise, one_batch, refused, written

pytestmark = pytest.mark.usefixtures("here")
REAL = "openai/whisper-tiny"


@pytest.fixture(params=["tiny", pytest.param(REAL, marks=needs_models)])
def tokenizer(request):
    return whisper_tokenizer() if request.param == "tiny" else transformers.AutoTokenizer.from_pretrained(REAL)


def clips(*texts, seconds=1.0, **columns):
    return written(
        {
            "audio": noise(round(100 * seconds)),
            "sample_rate": 100,
            "text": text,
            **{key: own[i] for key, own in columns.items()},
        }
        for i, text in enumerate(texts)
    )


def meeting(*turns, seconds=70):
    listed = [{"start": start, "duration": end - start, "text": text} for start, end, text in turns]
    return written([{"audio": noise(100 * seconds), "sample_rate": 100, "supervisions": listed, "text": "all of it"}])


def sequences(corpus, field):
    """Each row's whole sequence, and how many of its labels are masked."""
    batch = one_batch(corpus, field)
    for inputs, labels, length in zip(
        batch["decoder_input_ids"], batch["labels"], batch["labels_lengths"], strict=True
    ):
        masked = int((labels[:length] == -100).sum())
        assert (labels[length:] == -100).all() and (labels[masked : length - 1] == inputs[masked + 1 : length]).all()
        yield [*inputs[:length].tolist(), int(labels[length - 1])], masked


def expected(tokenizer, text, prompt=None, language="en", task="transcribe", timed=False):
    tokenizer.set_prefix_tokens(language, task, timed)
    before = tokenizer.get_prompt_ids(prompt).tolist() if prompt else []
    return before + tokenizer(text).input_ids, len(before)


def test_each_example_has_its_own_language_and_task(tokenizer):
    rows = [
        ("Grüß Gott, Welt!", "de-AT", "transcribe", "de"),
        ("Hello.", "French", "translate", "fr"),
        ("你好", "zh", "transcribe", "zh"),
    ]
    texts, languages, tasks, _ = zip(*rows, strict=True)
    found = sequences(clips(*texts, lang=languages, task=tasks), Whisper(tokenizer, language="lang", task="task"))
    assert list(found) == [expected(tokenizer, text, None, code, task) for text, _, task, code in rows]


def test_segments_have_their_times_and_the_text_before(tokenizer):
    corpus = meeting(
        (1, 2.507, "One."), (10, 30.996, "Two"), (31.5, 33, "Three"), (32, 34, "four"), (33.995, 34, "five")
    )
    found = sequences(corpus.segments(30), Whisper(tokenizer, language="en", timestamps=1, previous_text=1))
    assert list(found) == [
        expected(tokenizer, "<|0.00|> One.<|1.50|><|9.00|> Two<|30.00|>", timed=True),
        expected(tokenizer, "<|0.00|> Three four<|2.50|><|2.50|> five<|2.52|>", "One. Two", timed=True),
    ]


def test_joined_clips_at_another_speed(tokenizer):
    view = clips("a", "b c", seconds=2).join(30).speeds([0.5])
    assert list(sequences(view, Whisper(tokenizer, language="en", timestamps=1))) == [
        expected(tokenizer, "<|0.00|> a<|4.00|><|4.00|> b c<|8.00|>", timed=True)
    ]
    assert list(sequences(view, Whisper(tokenizer, language="en", leading_space=True))) == [
        expected(tokenizer, " a b c")
    ]


def test_a_window_that_cuts_a_supervision_and_one_with_no_speech():
    tokenizer, windows = whisper_tokenizer(), meeting((1, 2, "a"), (29, 31, "b")).windows(30)
    first, silent = sequences(windows.select([0, 2]), Whisper(tokenizer, language="en", timestamps=1))
    assert first == expected(tokenizer, "<|1.00|> a<|2.00|><|29.00|>", timed=True)
    assert tokenizer.convert_ids_to_tokens(silent[0]) == ["<|startoftranscript|>", "<|nospeech|>", "<|endoftext|>"]
    for timestamps in (0, 1):
        with refused("`word` alignment"):
            one_batch(windows, Whisper(tokenizer, language="en", timestamps=timestamps))


def test_only_the_prompt_is_shortened():
    tokenizer, prompt = whisper_tokenizer(), "".join(map(str, range(200)))
    corpus = clips("a", "b" * 400, "c" * 444, "d" * 445, previous_text=[prompt] * 4)
    field = Whisper(tokenizer, language="en", previous_text=1)
    for (ids, masked), kept in zip(sequences(corpus[:3], field), (223, 43, 0), strict=True):
        assert (
            tokenizer.decode(ids[:masked]) == (f"<|startofprev|>{prompt[-kept:]}" if kept else "") and len(ids) <= 449
        )
    with refused("'3'", "449 tokens", "limit is 448"):
        gs.Loader(corpus, gs.Fixed(1), [field])


def test_times_and_prompts_are_drawn_apart_with_their_chances():
    tokenizer = whisper_tokenizer()
    field, view = Whisper(tokenizer, language="en", timestamps=0.2, previous_text=0.5), clips(*"ab" * 200).join(2)[1:]
    batches = check_guarantees(view, gs.Fixed(50), [field])
    ids = np.concatenate([batch["decoder_input_ids"][batch["valid"]] for batch in batches])
    is_untimed, has_prompt = (
        (ids == tokenizer.convert_tokens_to_ids(f"<|{name}|>")).any(1) for name in ("notimestamps", "startofprev")
    )
    assert [(~is_untimed).mean(), has_prompt.mean(), has_prompt[is_untimed].mean()] == pytest.approx(
        [0.2, 0.5, 0.5], abs=0.06
    )


def test_what_would_be_wrong_is_told():
    tokenizer, corpus = whisper_tokenizer(), clips("a", "b", lang=["en", "klingon"])
    timed = Whisper(tokenizer, language="en", timestamps=0.5)
    for view, field, cause in [
        (corpus, Whisper(tokenizer), "multilingual"),
        (corpus, Whisper(tokenizer, language="lang"), "'1'.*'klingon'"),
        (clips("a <|endoftext|>"), timed, "special token"),
        (clips("a", None), timed, "no text"),
        (clips("a", seconds=31), timed, "after 30 s"),
        (corpus.join(9).with_column("text", ["new"]), timed, "not that of its supervisions"),
        (corpus.crop(0.5), timed, "`word` alignment"),
    ]:
        with refused(cause):
            gs.Loader(view, gs.Fixed(1), [field])
    with pytest.warns(UserWarning, match="has times of the whole example.*moved by Speed"):
        gs.Loader(
            corpus,
            gs.Fixed(1),
            [gs.Features(WhisperLogMel(), audio=gs.Audio(transforms=[gs.transforms.Speed()])), timed],
        )


def test_a_checkpoint_knows_the_tokenizer_by_its_content():
    corpus, tokenizer = clips("a", "b"), whisper_tokenizer()
    tokenizer.save_pretrained("folder")
    state = iter(gs.Loader(corpus, gs.Fixed(1), [Whisper("folder", language="en")])).get_state()
    tokenizer.save_pretrained("moved")
    iter(gs.Loader(corpus, gs.Fixed(1), [Whisper("moved", language="en")])).set_state(state)
    tokenizer.add_tokens(["zz"])
    with refused("whisper"):
        iter(gs.Loader(corpus, gs.Fixed(1), [Whisper(tokenizer, language="en")])).set_state(state)


@needs_models
def test_the_real_model_s_loss_is_that_on_a_batch_which_transformers_collates(real_data):
    texts = {path: text.capitalize() for path, text in librispeech_clips(real_data).items() if text}
    processor = transformers.WhisperProcessor.from_pretrained(REAL, language="en", task="transcribe")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(REAL).eval()
    features = processor(audio=[soundfile.read(path)[0] for path in texts], sampling_rate=16000, return_tensors="pt")
    text = processor.tokenizer(list(texts.values()), padding=True, return_tensors="pt")
    corpus = written({"audio": path, "text": text} for path, text in texts.items())
    ours = {
        key: torch.from_numpy(values)
        for key, values in one_batch(corpus, gs.Features(WhisperLogMel()), Whisper(REAL, language="en")).items()
    }
    with torch.no_grad():
        theirs = model(
            features.input_features, labels=text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 1:]
        ).loss
        loss = model(
            ours["features"].mT, decoder_input_ids=ours["decoder_input_ids"], labels=ours["labels"].long()
        ).loss
    assert float(loss) == pytest.approx(float(theirs), rel=1e-4) and loss < 3
