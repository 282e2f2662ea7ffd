"""NeMo's loading options, collates, datasets and augmentors, through `from_nemo` and its tuples where they apply."""

import numpy as np
import pytest

import grainspeech as gs
from grainspeech.torch import TorchLoader
from helpers import (
    converted,
    corpus_of_signals,
    golden_cases,
    golden_signal,
    pcm,
    refused,
    write_golden_files,
    write_jsonl,
)

pytestmark = [pytest.mark.golden, pytest.mark.usefixtures("here")]
KEYS = ("audio", "audio_lengths", "labels", "label_lengths")


def from_nemo(manifest, sample_rate, pad="zeros", multi_label=False, **keys):
    section = {
        "manifest_filepath": str(manifest),
        "sample_rate": sample_rate,
        "batch_size": 64,
        "shuffle": False,
        **keys,
    }
    return gs.Loader.from_nemo(section, cache="cache", pad=pad, multi_label=multi_label)


def only_tuple(loader):
    (batch,) = TorchLoader(loader, style="nemo")
    return [tensor.numpy() for tensor in batch]


@golden_cases("nemo", "load_audio")
def test_loading(case):
    file, params, expected = case["inputs"]["file"], case["params"], case["expected"]
    files = {f"{i}.wav": signal for i, signal in enumerate(file if isinstance(file, list) else [file])}
    write_golden_files(files)
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": list(files), "label": "x"}])
    source = golden_signal(files["0.wav"])

    def load():
        if not {"trim_top_db", "trim_frame_length", "ref_channel"} & set(params):
            names = {"trim": "trim_silence", "normalize_db": "normalize_audio_db"}
            return only_tuple(
                from_nemo(manifest, files["0.wav"]["sr"], **{names.get(key, key): params[key] for key in params})
            )[0][0]
        sizes = params.get("trim_top_db", 60), params.get("trim_frame_length", 2048), params.get("trim_hop_length", 512)
        step = (
            gs.transforms.Trim(*sizes)
            if "trim" in params
            else gs.transforms.Normalize(params["normalize_db"], params["ref_channel"])
        )
        (batch,) = gs.Loader(converted(manifest), gs.Fixed(1), [gs.Audio(transforms=[step])])
        return batch["audio"][0, : batch["audio_lengths"][0]]

    if case.get("flaw"):  # mono is returned, and silence stays silence
        np.testing.assert_array_equal(pcm(load()), source[:, 0])
    elif "error" in expected:
        with refused("channel"):
            load()
    else:
        audio = pcm(load())
        assert list(audio.shape) == expected["shape"]
        kept = (
            expected["pcm"]
            if "pcm" in expected
            else source[expected["first_sample"] :][: len(audio)].reshape(audio.shape)
        )
        np.testing.assert_allclose(audio, kept, rtol=1e-5, atol=1e-2)


@golden_cases("nemo", "datasets")
def test_datasets(case):
    write_golden_files(case["inputs"]["files"])
    keys, expected, rows = dict(case["params"]), case["expected"], case["inputs"]["manifest"]
    dataset = keys.pop("dataset")
    pad = "repeat" if dataset in ("speaker", "pair") else "zeros"
    keys |= {"min_duration": 0.1, "is_audio_pair": dataset == "pair", "multi_label": dataset == "multi_label"}
    if "error" in expected and not case.get("flaw"):
        with refused("not in the vocabulary"):
            from_nemo(write_jsonl("m.jsonl", rows), pad=pad, **keys)
        return
    loader = from_nemo(write_jsonl("m.jsonl", rows), pad=pad, **keys)
    label, names = loader.fields["label"], KEYS[:2] + ("audio2", "audio2_lengths") * (dataset == "pair") + KEYS[2:]
    batch = dict(zip(names, only_tuple(loader), strict=True))
    if case.get("flaw"):
        kept = [row["label"] for row in rows if (row["duration"] or 1) >= 0.1]
        items = [text.split() if dataset == "multi_label" else [text] for text in kept]
        assert label.counts.tolist() == [sum(own.count(name) for own in items) for name in label.vocabulary]
        if keys.get("is_regression_task"):
            found = [row[:length].tolist() for row, length in zip(batch["labels"], batch["label_lengths"], strict=True)]
            assert found == [list(map(float, own)) for own in items]
    else:
        assert label.counts.tolist() == expected.get("occurrences", label.counts.tolist())
    if "error" not in expected:
        assert (label.vocabulary, label.num_classes) == (expected["vocabulary"], expected["num_classes"])
        for name, values in batch.items():
            is_float = name in ("audio", "audio2") or (name == "labels" and keys.get("is_regression_task"))
            assert values.dtype == (np.float32 if is_float else np.int64) and values.shape == np.shape(expected[name])
            np.testing.assert_allclose(
                pcm(values) if name in ("audio", "audio2") else values, expected[name], rtol=1e-5
            )


@golden_cases("nemo", "collate")
def test_collates(case):
    inputs, params, expected, flaw = case["inputs"], case["params"], case["expected"], case.get("flaw")
    signals = [np.array(signal, np.int16) for signal in inputs.get("signals", [inputs.get("signal")])]
    if not all(map(len, signals)):
        with refused("no samples"):
            corpus_of_signals(signals)
        return
    labels, rate = inputs.get("labels", [0]), params.get("sample_rate", 10)
    corpus = corpus_of_signals(signals, rate, label=labels)
    if params["op"] == "repeat_signal":
        (batch,) = gs.Loader(corpus, gs.Fixed(1), [gs.Audio(seconds=params["required_length"] / rate, pad="repeat")])
        assert pcm(batch["audio"][0]).tolist() == (inputs["signal"][: params["required_length"]] if flaw else expected)
        return
    if params["op"] == "normalize":
        (window,) = corpus.windows(len(signals[0]) / rate, normalize=True)
        np.testing.assert_allclose(window["audio"], 0 if flaw else expected, atol=1e-6)
        return
    if params["op"] == "vad":
        seconds = params["window_length_in_sec"], params["shift_length_in_sec"]
        corpus = corpus.windows(*seconds, centered=True, normalize=params["normalize_audio"])
        if flaw:  # the sizes are as configured
            size, hop = (round(value * rate) for value in seconds)
            frames = [
                np.pad(x, size)[size - size // 2 + k * hop :][:size] for x in signals for k in range(len(x) // hop)
            ]
            assert [pcm(window["audio"]).tolist() for window in corpus] == [frame.tolist() for frame in frames]
            return
        assert corpus.counts.tolist() == expected["label_lengths"]
        expected = {**expected, "label_lengths": [count for count in expected["label_lengths"] if count]}
    label = gs.Label(kind="class_sequence" if isinstance(labels[0], list) else "class", vocabulary=range(10))
    fields = [
        gs.Audio(pad="repeat" if params["op"] == "repeat" else "zeros", seconds=None if params["op"] == "vad" else 2),
        label,
    ]
    batch = dict(zip(KEYS, only_tuple(gs.Loader(corpus, gs.Fixed(50), fields, shuffle=False)), strict=True))
    batch["audio"] = batch["audio"] if params.get("normalize_audio") else pcm(batch["audio"])
    for key in KEYS:
        assert batch[key].shape == np.shape(expected[key])
        np.testing.assert_allclose(batch[key], expected[key], atol=1e-6)


@golden_cases("nemo", "augment")
def test_augmentors(case):
    inputs, ((name, options),) = case["inputs"], case["params"].items()
    write_golden_files({"a.wav": inputs["signal"]})
    options = {**options, "prob": 1}
    if "manifest_audio" in inputs:
        write_golden_files({"other.wav": inputs["manifest_audio"]})
        options["manifest_path"] = str(write_jsonl("other.jsonl", [{"audio_filepath": "other.wav"}]))
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": "a.wav", "label": "x"}])
    audio = pcm(only_tuple(from_nemo(manifest, inputs["signal"]["sr"], augmentor={name: options}))[0][0])
    if case.get("flaw") == "N16":
        source = golden_signal(inputs["signal"])[:, 0]
        expected = np.pad(source, (0, round(options["duration_sec"] * inputs["signal"]["sr"]) - len(source)))
    else:
        expected = np.array(case["expected"]["pcm"])
    assert audio.shape == expected.shape
    np.testing.assert_allclose(audio, expected, rtol=1e-4, atol=100 if name == "speed" else 0.05)  # as each case states


@golden_cases("nemo", "manifest", only="label precedence")
def test_label_precedence(case):
    write_golden_files({"a.wav": {"kind": "ramp", "n": 150, "sr": 100, "channels": 1, "start": 0, "step": 1}})
    (manifest,) = case["inputs"]["manifests"].items()
    loader = from_nemo(write_jsonl(*manifest), 100)
    assert [loader.fields["label"].vocabulary[i] for i in only_tuple(loader)[2]] == [
        entry["label"] for entry in case["expected"]["entries"]
    ]
