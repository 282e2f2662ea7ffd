"""Every target on the oracle's recordings, in which each sample, frame and word says where it came from."""

import re

import numpy as np
import pytest
import torch
from speech_models import chat_tokenizer, wav2vec2, whisper_tokenizer

import grainspeech as gs
from grainspeech import targets
from helpers import check_guarantees, noise, one_batch, refused, written
from oracle import checks, model, sources
from oracle.sources import FRAME_RATE, RATE

A = model.stored("a")
VIEWS = {
    "stored": lambda corpus: (corpus, A),
    "crop": lambda corpus: (corpus.crop(0.4), model.crop(A, 0.4)),
    "windows": lambda corpus: (corpus.windows(0.5, 0.36), model.windows(A, 0.5, 0.36)),
    "speeds": lambda corpus: (corpus.speeds([0.9, 1.1]), model.speeds(A, [0.9, 1.1])),
    "join": lambda corpus: (corpus.join(1.7, by="team"), model.join(A, 1.7)),
    "segments": lambda corpus: (corpus.segments(0.6), model.segments(A, 0.6)),
    "mix": lambda corpus: (gs.Mix([corpus[:3], corpus[3:]], [1, 1]), A),
}
BATCHINGS = [gs.Fixed(4), gs.Buckets(5, shapes=3), gs.Packed(3, 2)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    examples = (source.as_example(with_text=True) for source in sources.FOLDERS["a"])
    folder = tmp_path_factory.mktemp("targets") / "a"
    return gs.Corpus(gs.write_corpus(examples, folder, frame_rates=sources.FRAME_RATES, workers=1).output)


@pytest.fixture(params=VIEWS)
def rows_of(stored, request):
    """Each row of each batching, with what its audio shows and its example."""
    view, examples = VIEWS[request.param](stored)

    def rows(*fields, change=lambda view: view, like=(), batchings=BATCHINGS):
        for batching in batchings:
            for batch in gs.Loader(change(view), batching, [gs.Audio(), *fields], threads=0):
                for row in checks.valid_rows(batch, like):
                    example = examples[row["index"]]
                    yield row, checks.audio(checks.unpadded(row, "audio"), example), example

    return rows


def test_whisper_s_words_are_heard_between_their_times(rows_of):
    tokenizer, count = whisper_tokenizer(), 0
    for row, shown, _ in rows_of(targets.Whisper(tokenizer, language="en", timestamps=1)):
        text = "".join(tokenizer.convert_ids_to_tokens(checks.unpadded(row, "labels", -100).tolist())).replace("Ġ", " ")
        for start, words, end in re.findall(r"<\|([\d.]+)\|> ([^<]+)<\|([\d.]+)\|>", text):
            part = slice(max(round(float(start) * RATE) - 10, 0), round(float(end) * RATE) + 10)
            checks.tokens(
                [sources.ALPHABET.index(letter) for letter in words],
                checks.Shown(shown.sources[part], shown.seconds[part], RATE),
                1.1,
            )
            count += 1
    assert count > 10


def test_a_chat_s_answer_and_placeholders_are_its_audio_s(rows_of):
    tokenizer, messages = (
        chat_tokenizer(),
        [{"role": "user", "content": "{audio}"}, {"role": "assistant", "content": "{text}"}],
    )
    chat = targets.Chat(tokenizer, messages, audio_tokens=lambda samples: samples // 100, max_length=150)
    for row, shown, example in rows_of(chat):
        answer = tokenizer.decode(row["input_ids"][row["loss_mask"]]).removesuffix("<|im_end|>")
        checks.tokens([sources.ALPHABET.index(letter) for letter in answer], shown, example.pieces[0].speed)
        assert (row["input_ids"] == 259).sum() == len(shown.sources) // 100


def test_codes_are_those_of_the_audio_after_a_prompt_of_the_speaker(rows_of):
    field = targets.Codes("codes", -1, delays=[2], prompt="voice", prompt_seconds=0.1)
    for row, shown, example in rows_of(field, change=lambda view: view.with_partner("voice")):
        frames, prompt = field.undelay(checks.unpadded(row, "codes", -1))[:, 0], row["codes_prompt_frames"]
        checks.frames(frames[prompt:], shown, slack=max(checks.slack_of(example), 0.5))
        assert row["codes"][row["codes_mask"]].tolist() == frames[prompt:].tolist() and 0 < prompt <= 5


def test_speakers_are_those_of_the_turns(rows_of):
    for row, shown, _ in rows_of(targets.Speakers(2, FRAME_RATE)):
        activity = checks.unpadded(row, "speakers")
        checks.mask(activity.sum(axis=1), len(activity), shown, FRAME_RATE)
        talk = activity.sum(axis=0)
        assert talk[0] >= talk[1] and row["speakers_count"] == np.count_nonzero(talk)
        assert abs(len(activity) - len(shown.sources) * FRAME_RATE / RATE) <= 0.5


def test_a_mixture_is_the_sum_of_its_scaled_sources(rows_of):
    fields = [gs.Audio(name="other", stream="other"), targets.Mixture(["audio", "other"], db=(-9, -3))]
    for row, _, _ in rows_of(*fields, change=lambda view: view.with_partner("other"), batchings=BATCHINGS[:2]):
        own, other = row["mixture_sources"]
        assert (row["mixture"] == own + other).all() and np.abs(row["mixture"]).max() <= 0.900001
        np.testing.assert_allclose(own / own.max(), row["audio"] / row["audio"].max(), atol=1e-6)
        assert 0 < np.count_nonzero(other) <= min(row["audio_lengths"], row["other_lengths"])


def test_span_masks_stay_within_the_frames(rows_of):
    for row, shown, _ in rows_of(targets.SpanMask(size=25, hop=10, span=3, min_spans=1)):
        frames = (len(shown.sources) - 25) // 10 + 1
        assert row["mask_time_indices"].any() == (frames >= 3) and not row["mask_time_indices"][max(frames, 0) :].any()


def test_a_mixture_s_levels_and_noise(corpus):
    view = corpus.filter(min_duration=1).crop(1).with_partner("other", different="speaker")
    fields = [gs.Audio(), gs.Audio(name="other", stream="other")]
    mixture = targets.Mixture(["audio", "other"], noise=corpus.filter(min_duration=1), snr=(6, 6))
    for batch in check_guarantees(view, gs.Fixed(16), [*fields, mixture]):
        parts, noises = batch["mixture_sources"], batch["mixture_noise"]
        assert (batch["mixture"] == parts.sum(axis=1) + noises).all()
        assert (np.abs(20 * np.log10(parts.std(axis=2)) + 29) < 4.01).all()
        np.testing.assert_allclose(20 * np.log10(parts.sum(axis=1).std(axis=1) / noises.std(axis=1)), 6, atol=0.3)
        assert all(
            abs(np.corrcoef(one, given)[0, 1]) > 0.9999 for one, given in zip(parts[:, 1], batch["other"], strict=True)
        )


@pytest.fixture
def coded(here):
    random = np.random.default_rng(0)
    examples = ({"audio": noise(9), "sample_rate": 1, "duration": 9, "speaker": i % 3} for i in range(30))
    listed = [random.integers(0, 1024, (int(random.integers(8, 11)), 4), np.int16) for _ in range(30)]
    corpus = gs.write_corpus(
        (one | {"codes": own} for one, own in zip(examples, listed, strict=True)), "corpus", frame_rates={"codes": 1}
    )
    for shard in corpus.output.glob("audio-*"):
        shard.unlink()
    return gs.Corpus("corpus"), listed


def test_the_delay_pattern_is_musicgen_s_and_inverts(coded):
    import transformers

    config = transformers.MusicgenDecoderConfig(
        vocab_size=1025, num_codebooks=4, hidden_size=4, num_attention_heads=1, num_hidden_layers=0
    )
    musicgen, field, (corpus, listed) = transformers.MusicgenForCausalLM(config), targets.Codes("codes", 1024), coded
    batch = one_batch(corpus, field)
    for steps, length, codes in zip(batch["codes"], batch["codes_lengths"], listed, strict=True):
        given = torch.tensor(np.pad(codes.T, ((0, 0), (1, 0)), constant_values=1024)).long()
        assert musicgen.build_delay_pattern_mask(given, 1024, int(length))[1].T.tolist() == steps[:length].tolist()
        assert field.undelay(torch.from_numpy(steps[:length])).tolist() == codes.tolist()
    with refused("empty_id"):
        one_batch(corpus, targets.Codes("codes", int(listed[3][0, 0])))


@pytest.mark.parametrize("batching", [gs.Buckets(frames=100), gs.Packed(frames=70, rows=2)], ids=str)
def test_codes_are_budgeted_by_their_steps_with_no_audio_read(coded, batching):
    corpus, listed = coded
    field = targets.Codes("codes", 1024, delays=[0, 3, 3, 5], lead=0, start_id=1025, prompt="voice")
    for batch in check_guarantees(corpus.with_partner("voice", same="speaker"), batching, [field]):
        assert batch["codes"][..., 0].size <= 140
        for row in checks.valid_rows(batch, {"codes_mask": "codes"} if "codes_segment_ids" in batch else ()):
            frames, prompt = field.undelay(row["codes"][: row["codes_lengths"]]), listed[row["voice_index"]]
            assert frames[3:].tolist() == listed[row["index"]].tolist() and row["codes"][0, 1:].tolist() == [1025] * 3
            assert (
                frames[:3].tobytes() in prompt.astype(np.int32).tobytes() and row["voice_index"] % 3 == row["index"] % 3
            )


def test_span_masks_fit_wav2vec2_and_mask_as_much_as_transformers_does(here):
    from transformers.models.wav2vec2.modeling_wav2vec2 import _compute_mask_indices

    corpus = written({"audio": noise(100_000 + 7 * i), "sample_rate": 16000} for i in range(2))
    field = targets.SpanMask(size=340, hop=320, negatives=7)
    batch = one_batch(gs.Corpus([corpus] * 100), gs.Audio(), field)
    mask, negatives = batch["mask_time_indices"], batch["mask_time_indices_negatives"]
    hidden = wav2vec2("CTC", vocab_size=3).wav2vec2(torch.from_numpy(batch["audio"][:1])).last_hidden_state
    np.random.seed(0)
    theirs = np.mean([_compute_mask_indices((1, hidden.shape[1]), 0.65, 10, min_masks=2) for _ in range(200)])
    assert mask.shape[1] == hidden.shape[1] and mask.mean() == pytest.approx(theirs, abs=0.015)
    rows, frames = np.nonzero(mask)
    assert mask[rows[:, None], negatives[rows, frames]].all() and (negatives[rows, frames] != frames[:, None]).all()


def test_the_most_talkative_speakers_of_each_chunk(here):
    turns = [("b", 0, 1), ("a", 0.5, 3.5), ("c", 1.5, 3), ("d", 4, 5), ("b", 5, 8)]
    listed = [{"speaker": name, "start": start, "duration": end - start} for name, start, end in turns]
    chunks = written([{"audio": noise(800), "sample_rate": 100, "supervisions": listed}]).windows(4)
    batch = one_batch(chunks, targets.Speakers(2, 2), targets.Speakers(2, 2, order="arrival", name="first"))
    a, c, d, b = (
        [int(start <= (frame + 0.5) / 2 + 4 * (start > 3) < end) for frame in range(8)] for _, start, end in turns[1:]
    )
    assert batch["speakers"].mT.tolist() == [[a, c], [b, d]] and batch["first"].mT.tolist() == [[a, c], [d, b]]
    assert batch["speakers_count"].tolist() == [3, 2]
