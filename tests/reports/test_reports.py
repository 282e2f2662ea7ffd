"""Faults, steps, and the pages in a real browser."""

import base64
import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from speech_models import save_tokenizers

import grainspeech as gs
from helpers import RATE, command, noise, write

TEXTS = [
    '<script>document.title = "x"</script> & <b>',
    "广州市房地产中介协会分析",
    "مرحبا بالعالم يا صديقي",
    '"><img src=x onerror=alert(1)>',
]
CONFIG = """corpus: train
batching: {buckets: {seconds: 9, shapes: 3}}
fields: [audio: {crop: 0.5, transforms: [gain]}, features: {source: {fbank: {}}}]
epochs: 2
"""


@pytest.fixture
def train(here):
    def example(name, audio, text, speaker="<i>a</i>"):
        return {"id": name, "audio": audio, "sample_rate": RATE, "text": text, "speaker": speaker}

    examples = [example(f"<u{i}>", noise(9000 + 500 * i, i), TEXTS[i % 4], f"<i>{i % 3}</i>") for i in range(16)]
    examples += [
        example("quiet", noise(RATE) // 900, "a usual length of text"),
        example("loud", np.clip(noise(RATE, 20) / 4000, -1, 1), "a usual length of text"),
        example("again", examples[2]["audio"], TEXTS[2]),
        example("blank", noise(RATE, 21), " \u3000"),
        example("fast", noise(RATE, 22), "word " * 30),
    ]
    gs.write_corpus(
        [examples[5] | {"id": "other"}, example("new", noise(RATE, 30), TEXTS[1], "b")], "test", codec="flac", workers=1
    )
    write("c.yaml", CONFIG)
    return gs.write_corpus(examples, "train", workers=1).output


def test_inspect_flags_what_ruins_training(train):
    faults = command("inspect", train, "--against", "test", "--json")["faults"]
    assert {kind: fault["examples"] for kind, fault in faults.items()} == {
        "damaged": [],
        "too_loud": [],
        "silent": ["quiet"],
        "clipped": ["loud"],
        "duplicated": ["again"],
        "empty_text": ["blank"],
        "extreme_characters_per_second": ["fast"],
        "shared_audio": ["<u5>"],
        "shared_transcripts": ["<u1>", "<u5>", "<u9>", "<u13>"],
        "shared_speakers": ["<i>2</i>"],
    }
    assert "clipped: 1 ('loud')" in command("inspect", train) and "No faults" in command("inspect", "test")
    (train / "audio-00000.array_record").unlink()
    assert "cannot be read" in command("inspect", "test", "--against", train, exit_code=1)
    assert command("inspect", train, "--hours", 0, "--json")["faults"]["damaged"]["count"] == 0
    assert command("inspect", train, "--html", "page.html", "--json")["faults"]["damaged"]["count"] > 0


def test_a_step_lists_the_examples_of_its_batch(train):
    loader = gs.Loader.from_config("c.yaml")
    batch, report = (
        loader.batches[loader.steps_per_epoch + 1],
        command("plan", "c.yaml", "--step", loader.steps_per_epoch + 1, "--json"),
    )
    assert report["epoch"] == 1
    assert [example["id"] for example in report["examples"]] == loader.corpus.column(
        "id", batch["index"][batch["valid"]]
    )
    assert repr(report["examples"][0]["text"]) in command("plan", "c.yaml", "--step", report["step"])


@contextlib.contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()


def test_a_row_has_everything_on_one_axis(here):
    turns = [(0.5, 2.0, "ann", "good morning"), (2.0, 1.0, "bo", "hi")]
    example = {"audio": noise(4 * RATE), "sample_rate": RATE, "clean": noise(4 * RATE, 1), "km": np.repeat([7, 9], 100)}
    example["supervisions"] = [dict(zip(("start", "duration", "speaker", "text"), turn, strict=True)) for turn in turns]
    gs.write_corpus([example | {"text": "good morning hi"}], "corpus", streams=["clean"], frame_rates={"km": 50})
    report = command("inspect", "corpus", "--html", "corpus.html")
    assert "2 speakers; 20.0% of the speech overlaps" in report and "km (frames) int64 at 50 Hz" in report
    save_tokenizers(here)
    fields = [
        {
            "features": {
                "source": {"fbank": {}},
                "audio": {"transforms": [{"gain": {"db": [-6, -6]}}, {"clip": {"p": 0}}]},
            }
        },
        {"audio": {"name": "clean", "stream": "clean"}},
        {"speakers": {"count": 2, "frame_rate": 10}},
        {"array": {"array": "km"}},
        {"whisper": {"tokenizer": "whisper", "language": "en", "timestamps": 1}},
    ]
    write("c.yaml", json.dumps({"corpus": "corpus", "batching": {"fixed": {"size": 1}}, "fields": fields}))
    command("plan", "c.yaml", "--html", "plan.html")
    with browser_page() as page:

        def seconds(caption):
            axis, boxes = page.locator(".axis").first.bounding_box(), page.locator(".lane", has_text=caption).first
            boxes = [span.bounding_box() for span in boxes.locator(".spans div").all()]
            return [
                round(4 * (box["x"] + end * box["width"] - axis["x"]) / axis["width"], 1)
                for box in boxes
                for end in (0, 1)
            ]

        page.goto(Path("corpus.html").absolute().as_uri())
        assert seconds("turns of bo") == [2, 3] and page.locator("article").first.locator("audio").count() == 2
        page.goto(Path("plan.html").absolute().as_uri())
        assert seconds("speakers") == [0.5, 2.5, 2, 3] and seconds("turns of ann") == [0.5, 2.5]
        assert seconds("km") == [0, 2, 2, 4] and seconds("timestamps") == [0.5, 3]
        assert page.locator(".axis span").all_text_contents() == ["0 s", "1 s", "2 s", "3 s"]
        assert page.locator(".fired").all_text_contents() == ["Applied to audio: gain db=-6"]
        assert page.locator(".ignored").all_text_contents() == ["<|startoftranscript|>"]
        assert "good morning hi" in page.locator(".counted").text_content() and not page.locator("figure").count()
        sounds = [player.get_attribute("src").partition(",")[2] for player in page.locator("audio").all()]
    heard, clean = (soundfile.read(io.BytesIO(base64.b64decode(sound)), dtype="int16")[0] for sound in sounds)
    np.testing.assert_array_equal(clean, example["clean"])
    assert heard.std() == pytest.approx(example["audio"].std() / 2, rel=0.1)


def test_the_pages_show_text_as_text_and_play_what_the_model_gets(train):
    command("inspect", train, "--html", "corpus.html")
    command("plan", "c.yaml", "--html", "plan.html", "--step", 0)
    batch, corpus = gs.Loader.from_config("c.yaml").batches[0], gs.Corpus(train)
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for name in ("corpus.html", "plan.html"):
            page.goto(Path(name).absolute().as_uri())
            assert page.locator("script, b, i, [onerror]").count() == 0 and page.locator(".edge").count() >= 3
            assert "<i>1</i>" in page.locator("th").all_text_contents()
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 10)")
            page.locator("audio").first.click(position={"x": 24, "y": 16})
            page.wait_for_function("() => document.querySelector('audio').currentTime > 0")
        assert page.locator(".transcript").all_text_contents() == corpus.column("text", batch["index"][batch["valid"]])
        sound = base64.b64decode(page.locator("audio").first.get_attribute("src").partition(",")[2])
    np.testing.assert_allclose(soundfile.read(io.BytesIO(sound))[0], batch["audio"][0].clip(-1, 1), atol=4e-5)
    assert all(url.startswith(("data:", "file:")) for url in requests)


PADDED = {
    "aligned crop": ({"aligned": {"arrays": ["mel", "audio"], "crop": 150}}, {}),
    "crop": ({"audio": {"crop": 3}}, {}),
    "speed": ({"audio": {"transforms": ["speed"]}}, {}),
    "silence and segment": ({"audio": {"transforms": [{"silence": {"end": [0, 2]}}, {"segment": {"seconds": 3}}]}}, {}),
    "windows": ("audio", {"windows": {"seconds": 2}}),
}


@pytest.mark.parametrize("case", PADDED)
def test_the_plan_gives_the_padding_that_the_batches_have(here, case):
    frames = np.random.default_rng(0).integers(10, 200, 30)
    examples = ({"audio": noise(160 * count), "sample_rate": 8000, "mel": np.ones((count, 1))} for count in frames)
    gs.write_corpus(examples, "corpus", frame_rates={"mel": 50})
    field, views = PADDED[case]
    config = {"corpus": {"path": "corpus", **views}, "batching": {"buckets": {"seconds": 20}}, "fields": [field]}
    batches = list(gs.Loader.from_config(config))
    real = sum(batch["audio_lengths"][batch["valid"]].sum() for batch in batches)
    report = command("plan", write("config.yaml", json.dumps(config)), "--json")
    assert report["padding"] == pytest.approx(1 - real / sum(batch["audio"].size for batch in batches), abs=1e-4)


def test_a_shared_transcript_is_found_in_any_case_and_punctuation(here):
    for name, texts in {
        "train": ["It's late.", "its lake", "", None, "你好。"],
        "test": ["ITS  LATE", "...", None, "你好"],
    }.items():
        gs.write_corpus([{"audio": None, "text": text} for text in texts], name)
    assert command("inspect", "train", "--against", "test", "--json")["faults"]["shared_transcripts"]["indices"] == [
        0,
        4,
    ]


def test_corpora_whose_default_vocabularies_differ_are_pointed_out(here):
    for name, text in (("train", "abc"), ("valid", "acd"), ("test", "cab")):
        gs.write_corpus([{"audio": noise(800, len(name)), "sample_rate": 8000, "text": text, "label": "x"}], name)
    output = command("inspect", "valid", "--against", "train")
    assert "only here: ['d']; only there: ['b']" in output and "Tokens(vocabulary=" in output and "Label" not in output
    assert "vocabulary" not in command("inspect", "test", "--against", "train")


def test_pages_show_codes_and_each_channel_and_say_what_was_not_compared(here):
    examples = [
        {
            "audio": noise(1600 * count, count, channels=2),
            "sample_rate": RATE,
            "label": "ann",
            "codes": np.ones((10 * count, 2), np.int16),
        }
        for count in range(1, 6)
    ]
    gs.write_corpus(examples[:4], "train", frame_rates={"codes": 50})
    gs.write_corpus(examples[4:], "test", frame_rates={"codes": 50})
    assert "Speakers were not compared" in command("inspect", "train", "--against", "test", "--html", "corpus.html")
    assert "audio, channel 1 of 2" in Path("corpus.html").read_text()
    codes = {"array": "codes", "empty_id": 9, "prompt": "voice", "prompt_seconds": None}
    config = {
        "corpus": {"path": "train", "with_partner": "voice"},
        "batching": {"buckets": {"frames": 400, "shapes": 1}},
    }
    write("codes.yaml", json.dumps(config | {"fields": [{"codes": codes}]}))
    padding = command("plan", "codes.yaml", "--json")["padding"]
    command("plan", "codes.yaml", "--html", "plan.html")
    page = Path("plan.html").read_text()
    assert (
        "<small>codes (" in page and f"{padding:.1%}" in page.partition("The least padding")[2].partition("2 shapes")[0]
    )
