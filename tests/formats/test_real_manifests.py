"""Each real manifest against a plain reading of it: the standard library for its text, soundfile for its audio."""

import csv
import io
import json
import shutil
import subprocess
import tarfile

import kaldiio
import numpy as np
import pytest
import soundfile

from helpers import converted, refused

pytestmark = pytest.mark.usefixtures("here")


def assert_matches(corpus, rows, file_of, tolerance=0):
    assert len(corpus) == len(rows) > 0
    for example, row in zip(corpus, rows, strict=True):
        audio, rate = soundfile.read(file_of(row), dtype="float32")
        assert example["sample_rate"] == rate
        np.testing.assert_allclose(example["audio"], np.clip(audio, -1, 1), rtol=0, atol=tolerance, strict=True)
        for key, value in row.items():
            if key != "duration":
                found = example["id" if key == "ID" else key]
                assert found == value or found == float(value)


def json_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def csv_rows(path, **dialect):
    with open(path, newline="") as file:
        return list(csv.DictReader(file, **dialect))


def test_nemo(real_data):
    root = real_data("nemo")
    for manifest in root.glob("tests/data/asr/an4_*.json"):
        assert_matches(converted(manifest), json_rows(manifest), lambda row: root / row["audio_filepath"])

    def member(row):
        with tarfile.open(root / f"tarred_an4/audio_{row['shard_id']}.tar") as tar:
            return io.BytesIO(tar.extractfile(row["audio_filepath"]).read())

    assert_matches(converted(root / "tarred_an4"), json_rows(root / "tarred_an4/tarred_audio_manifest.json"), member)


def test_common_voice(real_data):
    root = real_data("commonvoice-tw")
    rows = csv_rows(root / "test.tsv", delimiter="\t", quoting=csv.QUOTE_NONE)
    assert_matches(converted(root / "test.tsv"), rows, lambda row: root / "clips" / row["path"], 2**-15)


def test_ljspeech(real_data):
    root, dialect = real_data("ljspeech"), {"delimiter": "|", "quoting": csv.QUOTE_NONE}
    rows = csv_rows(root / "metadata.csv", fieldnames=["id", "text", "normalized_text"], **dialect)
    assert_matches(converted(root), rows, lambda row: root / f"wavs/{row['id']}.wav")
    for manifest in root.glob("metadata_*.csv"):
        tolerance = 2**-15 * ("mp3" in manifest.name)
        assert_matches(
            converted(manifest), csv_rows(manifest, **dialect), lambda row: root / row["audio_file"], tolerance
        )


def test_speechbrain(real_data):
    root = real_data("speechbrain")
    samples = root / "tests/samples"
    for manifest in samples.glob("annotation/ASR_*.csv"):
        assert_matches(converted(manifest), csv_rows(manifest), lambda row: root / row["wav"])
    for manifest in samples.glob("annotation/ASR_*.json"):
        rows = [{"id": key, **row} for key, row in json.loads(manifest.read_text()).items()]
        corpus = converted(manifest, audio_root=samples / "ASR")
        assert_matches(corpus, rows, lambda row: row["wav"].format(data_root=samples / "ASR"))


def test_wenet(real_data):
    folder = real_data("wenet") / "test/resources/dataset"
    rows = [{"text": row["txt"]} for row in json_rows(folder / "data.list")]
    files = dict(zip((row["text"] for row in rows), sorted(folder.parent.glob("*.wav")), strict=True))
    for name in ("data.list", "data.shards.list", "wav.scp", "shards"):
        assert_matches(converted(folder / name), rows, lambda row: files[row["text"]])


@pytest.mark.parametrize(
    "folder", ["formats/wav", "speechbrain/tests/samples/multi-mic", "speechbrain/tests/samples/stereo"]
)
def test_folders_of_every_format(real_data, folder):
    root = real_data(folder.partition("/")[0]).parent / folder
    rows = [{"path": path.name} for path in sorted(root.iterdir())]
    assert_matches(converted(root, float32=True), rows, lambda row: root / row["path"], 1e-6)


@pytest.mark.skipif(not shutil.which("sox"), reason="these wav.scp files run sox")
def test_kaldi_with_commands_and_compressed_features(real_data):
    root = real_data("lhotse") / "test/fixtures/mini_librispeech2"
    commands = dict(line.split(maxsplit=1) for line in (root / "wav.scp").read_text().splitlines())
    features = dict(kaldiio.load_ark(str(root / "data/raw_mfcc_mini_librispeech2.1.ark")))
    for example, line in zip(
        converted(root, allow_commands=True), (root / "segments").read_text().splitlines(), strict=True
    ):
        name, recording, start, end = line.split()
        made = subprocess.run(commands[recording].strip(" |"), shell=True, capture_output=True, check=True).stdout
        audio = soundfile.read(io.BytesIO(made), dtype="float32")[0][
            round(float(start) * 16000) : round(float(end) * 16000)
        ]
        np.testing.assert_allclose(example["audio"], audio, atol=3 / 32768)  # sox dithers anew each time
        np.testing.assert_array_equal(example["features"], features[name])


def test_manifests_without_their_audio_name_the_first_line(real_data):
    root = real_data("manifests-only")
    patterns = ("funasr/**/*.jsonl", "funasr/*.scp", "vits/*filelist*", "commonvoice-old/*.tsv", "ami/**/*.rttm")
    for manifest in [path for pattern in patterns for path in root.glob(pattern)] + [
        *real_data("nemo").glob("ljspeech/*")
    ]:
        with refused(f"{manifest.name}:[12]:", "--audio-root"):
            converted(manifest)
