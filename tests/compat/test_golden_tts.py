import base64
import json

import numpy as np
import pytest
import torch
from tts_inputs import GROUPS, assert_rows_line_up, fields, tiny_wav2vec2, write_utterance

import grainspeech as gs
from grainspeech import tts
from grainspeech.compat.megatts import recipes
from grainspeech.samplers import VITS
from grainspeech.torch import TorchLoader
from helpers import converted, golden_cases, noise, one_batch, refused, write, write_wav, written

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]


@golden_cases("tts", "text")
def test_text(case):
    write_wav("a.wav", noise(99))
    write("list.txt", f"a.wav|0|{case['inputs']['text']}\n")
    symbols = write("symbols.json", json.dumps(GROUPS))
    if "error" in case["expected"]:
        with refused("list.txt:1", "a.wav"):
            converted("list.txt", symbols=symbols)
        with refused("example '0'"):
            one_batch(written([{"audio": "a.wav", "id": "0", **case["inputs"]}]), tts.Phonemes(symbols=symbols))
        return
    batch = one_batch(converted("list.txt", symbols=symbols), tts.Phonemes(symbols=symbols))
    assert {key: batch[key][0].tolist() for key in case["expected"]} == case["expected"]


@golden_cases("tts", "dataset")
def test_dataset(case):
    for name, content in case["inputs"]["files"].items():
        write(name, content)
    for path, utterance in case["inputs"]["utterances"].items():
        write_utterance(path, **utterance)
    corpus = converted("train.txt", workers=1)
    options = {**case["params"], "header_bytes": 44, "check_alignment": "zhvoice", "original_order": True}
    if "error" in case["expected"]:
        with refused("leaves nothing", "duration: 1"):
            tts.select(corpus, **options)
        return
    selected, paths, expected = tts.select(corpus, **options), corpus.column("path"), case["expected"]["entries"]
    assert selected.column("path") == [entry["path"] for entry in expected]
    assert sum(selected.dropped.values()) == len(corpus) - len(selected)

    def references(**options):
        found = gs.Loader(selected, gs.Fixed(1), [tts.Reference(**options)]).fields["ref_mel"].references
        return [[paths[row] for row in found[paths.index(entry["path"]), 1:] if row >= 0] for entry in expected]

    assert references() == [entry["references"] for entry in expected]
    if case.get("flaw") == "T4":
        own = {"d/a0.wav": ["d/a1.wav", "d/a0.wav"], "d/a1.wav": ["d/a1.wav"] * 2}
        assert references(same_speaker=True) == [own.get(entry["path"], entry["references"]) for entry in expected]
    by_length = VITS(1, range(1000), hop=320, header_bytes=44)  # a bucket for each length
    order = [batch["index"][0] for batch in gs.Loader(selected, by_length, [], shuffle=False)]
    assert order == np.argsort([entry["length"] for entry in expected], kind="stable").tolist()


@golden_cases("tts", "item")
def test_item(case):
    utterance, others, flaw = case["inputs"]["utterance"], case["inputs"]["references"], case.get("flaw")
    write_utterance("0.wav", **utterance)
    for number, other in enumerate(others if len(others) == 2 else [{"id": 9, "mel_frames": 9, "missing": ["mel"]}], 1):
        write_utterance(f"{number}.wav", **other)
    write("list.txt", "".join(f"{number}.wav|0|{utterance['text']}\n" for number in range(len(others) + 1)))

    def load():
        corpus = converted("list.txt", workers=1).filter(arrays=["w2v"])
        own = fields({"max_frames": case["params"]["max_mel_mrte_len"]})
        return list(gs.Loader(corpus, gs.Fixed(1), own, epochs=250, threads=0))

    if flaw == "T5":
        with refused(r"0\.dur\.npy"):
            load()
        return
    batches, expected = load(), {key: np.transpose(values) for key, values in case["expected"].items()}
    assert_rows_line_up(batches[0])
    if flaw == "T1":
        frames = utterance["w2v_frames"]
        added = -frames % 8
        for key, ratio in (("w2v", 1), ("mel", 1), ("pitch", 4)):
            own = expected[key][: frames * ratio]
            expected[key] = np.concatenate([own, own[-1 - added * ratio : -1]])
        expected["dur"][-1] += 2 * (added - frames % 8)
    for key in expected.keys() - {"ref_mel", "ref_start_max"}:
        np.testing.assert_array_equal(batches[0][key][0], expected[key])
    crops = {batch["ref_mel"][0].tobytes() for batch in batches}
    assert expected["ref_mel"].astype(np.float32).tobytes() in crops
    assert len(crops) == expected["ref_start_max"] + 1 - (len(others) == 1)  # both halves of itself twice are alike


@golden_cases("tts", "collate")
def test_collate(case):
    """The items come ready made, so their symbols, tones and reference crops are stored as they are."""
    items, expected = case["inputs"]["items"], case["expected"]
    arrays, labels = ("mel", "w2v", "pitch", "ref_mel"), ("text", "tone", "language", "dur")
    examples = [
        {"audio": np.zeros(320 * len(item["mel"][0])), "sample_rate": 16000, "path": item["path"]}
        | {key: np.transpose(item[key]).astype(np.float32) for key in arrays}
        | {key: list(map(int, item[key])) for key in labels}
        for item in items
    ]
    own = [gs.Label(key, kind="class_sequence", vocabulary=range(200)) for key in labels]
    own += [gs.Aligned(["w2v", "mel", "pitch"]), gs.Features("ref_mel", pad_value=0)]
    corpus = written(examples, frame_rates={"mel": 50, "w2v": 50, "pitch": 200})
    loader = gs.Loader(corpus, gs.Fixed(8), own, shuffle=False)
    (found,), (with_ids,) = TorchLoader(loader, style="tts"), TorchLoader(loader, style="tts_with_ids")
    for key, values in zip(list(expected)[:14], found, strict=True):
        if key == "paths":
            assert values == expected[key]
        else:
            assert values.is_contiguous() and (values.long() if key == "pitch" else values).tolist() == expected[key]
            assert values.dtype == getattr(torch, "float32" if key == "pitch" else expected["dtypes"][key])
    assert all(map(torch.equal, with_ids[:6], found)) and with_ids[6].tolist() == expected["order"]


@golden_cases("tts", "features")
def test_features(case):
    expected, rate = case["expected"], case["inputs"]["sample_rate"]
    signal, model = np.frombuffer(base64.b64decode(case["inputs"]["pcm16le_base64"]), "<i2"), tiny_wav2vec2("model")
    folder = gs.write_corpus([{"audio": signal, "sample_rate": rate}], "corpus").output
    assert tts.prepare(folder, wav2vec2="model", layer=1) == {"mel": 1, "pitch": 1, "w2v": 1}
    example, frames = gs.Corpus(folder)[0], expected["padded_samples"] // 320
    np.testing.assert_allclose(example["mel"].T, np.array(expected["mel"], np.float32), atol=2e-3, strict=True)
    np.testing.assert_allclose(example["pitch"], expected.get("f0", example["pitch"]), atol=0.01)
    audio = recipes.waveform(example["audio"][:, None], rate)
    np.testing.assert_allclose(audio, expected.get("padded_waveform", audio), atol=1e-4)
    fed = np.pad(audio, 40, "reflect")
    np.testing.assert_allclose(fed[:48], expected["w2v_input_first_48"], atol=1e-4)
    assert (len(fed), len(example["w2v"]), len(example["pitch"])) == (expected["w2v_input_samples"], frames, 4 * frames)
    states = model(torch.from_numpy(fed)[None], output_hidden_states=True).hidden_states
    np.testing.assert_allclose(example["w2v"], states[1][0].detach(), atol=1e-5)
