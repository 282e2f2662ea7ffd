"""Every audio format and codec, and awkward but ordinary audio files."""

import io
import struct
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile

import grainspeech as gs
from helpers import (
    RATE,
    assert_audio,
    assert_one_bad_entry,
    audio_bytes,
    converted,
    corpus_of_signals,
    folder_bytes,
    noise,
    pcm,
    refused,
    tone,
    write,
    write_jsonl,
    write_wav,
)

pytestmark = pytest.mark.usefixtures("here")
SIGNAL = noise(40_000)
WAV, FLAC = audio_bytes(SIGNAL), audio_bytes(SIGNAL, format="FLAC")


def manifest_of(content, name="a.wav", **row):
    write(name, content)
    return write_jsonl("m.jsonl", [{"audio_filepath": name, **row}])


def with_sizes(wav, riff, data):
    return wav[:4] + struct.pack("<I", riff) + wav[8:40] + struct.pack("<I", data) + wav[44:]


def with_extra_chunks(wav):
    body = wav[8:36] + b"LIST\5\0\0\0INFOx\0" + wav[36:] + b"LIST\4\0\0\0INFO"
    return b"RIFF" + struct.pack("<I", len(body)) + body


def without_length(flac):
    return flac[:21] + bytes([flac[21] & 0xF0, 0, 0, 0, 0]) + flac[26:]


def through_ffmpeg(signal, container, codec, rate=16000, options=None, quality=None):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate, layout="mono", options=quality)
        frame = av.AudioFrame.from_ndarray(signal[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = rate
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


SAME = {
    "streamed": with_sizes(WAV, 0xFFFFFFFF, 0xFFFFFFFF),
    "extra chunks": with_extra_chunks(WAV),
    "flac of unknown length": without_length(FLAC),
    **{
        name: audio_bytes(SIGNAL, format=name) for name in ("WAVEX", "RF64", "W64", "FLAC", "NIST", "AIFF", "AU", "CAF")
    },
}


@pytest.mark.parametrize("codec", ["pcm", "original"])
@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_any_header_under_any_name_gives_the_same_samples(content, codec):
    assert_audio(converted(manifest_of(content, "a.WAV"), codec=codec), [SIGNAL])


SHORTEN = audio_bytes(SIGNAL, format="NIST").replace(b"-s3 pcm", b"-s27 ulaw,embedded-shorten-v2.00")
BAD = {
    "unfinished": (with_sizes(WAV, 36, 0), "no samples"),
    "header only": (audio_bytes(SIGNAL[:0]), "no samples"),
    "empty": (b"", "empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    "nan": (audio_bytes(np.array([0, np.nan]), subtype="FLOAT"), "NaN"),
    "shorten": (SHORTEN, "shorten.*sph2pipe"),
    **{
        f"half a {name}": ((whole := audio_bytes(SIGNAL, format=name))[: len(whole) // 2], "truncated")
        for name in ("WAV", "FLAC", "RF64", "W64", "NIST", "AIFF", "AU", "OGG", "MP3")
    },
}


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_bad_audio_is_named(content, cause):
    write("bad.wav", content)
    write("good.wav", WAV)
    manifest = write_jsonl("m.jsonl", [{"audio_filepath": "good.wav"}, {"audio_filepath": "bad.wav", "duration": 5}])
    assert_one_bad_entry(manifest, "m.jsonl:2", "bad.wav", cause)
    with refused(cause):
        converted(manifest, codec="original")


@pytest.mark.parametrize("codec", ["pcm", "flac", "original"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW", "IMA_ADPCM"])
def test_other_widths_equal_a_float_decode(subtype, codec):
    corpus = converted(
        manifest_of(audio_bytes(np.stack([tone(900), -tone(900)], 1) * 1.99, subtype=subtype)), codec=codec
    )
    (batch,) = gs.Loader(corpus, gs.Fixed(1))
    tolerance = 2**-23 if codec == "flac" and subtype in ("PCM_32", "FLOAT", "DOUBLE") else 0
    for audio in (corpus[0]["audio"], batch["audio"][0]):
        np.testing.assert_allclose(audio, soundfile.read("a.wav", dtype="float32")[0], rtol=0, atol=tolerance)


@pytest.mark.parametrize(("format", "subtype"), [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")])
def test_lossy_sources_keep_their_decoded_length(format, subtype):
    manifest = manifest_of(audio_bytes(tone(20_000), format=format, subtype=subtype), duration=2.56)
    decoded = soundfile.read("a.wav", dtype="float32")[0]
    for options, tolerance in (({}, 2e-5), ({"float32": True}, 1e-6), ({"codec": "original"}, 1e-6)):
        np.testing.assert_allclose(converted(manifest, **options)[0]["audio"], decoded, atol=tolerance)


@pytest.mark.parametrize("codec", ["pcm", "original"])
def test_a_variable_rate_mp3_with_no_xing_frame_and_cover_art_is_whole(codec):
    signal = np.concatenate([noise(16000) / 32768, np.zeros(80_000), tone(8000, 16000)])
    mp3 = through_ffmpeg(
        signal,
        "mp3",
        "libmp3lame",
        options={"write_xing": "0", "id3v2_version": "0"},
        quality={"flags": "+qscale", "global_quality": "236"},
    )
    assert soundfile.info(io.BytesIO(mp3)).frames < 50_000  # the guess that must not be trusted
    cover = b"APIC" + struct.pack(">IH", 16374, 0) + (b"\xff\xfb\x90\0" * 5000)[:16374]
    audio = converted(manifest_of(b"ID3\3\0\0\0\1\0\0" + cover + mp3, "a.mp3"), codec=codec)[0]["audio"]
    assert 0 <= len(audio) - len(signal) < 3000 and audio[-6000:-3000].std() > 0.3


@pytest.mark.parametrize(
    ("subtype", "options"),
    [("VORBIS", {}), (None, {"sample_rate": 11025}), (None, {"sample_rate": 11025, "float32": True})],
)
def test_loud_audio_is_clipped_not_wrapped(subtype, options):
    square = np.sign(tone(8000, hertz=50) + 1e-6) * 0.99997
    summary = gs.convert(
        manifest_of(audio_bytes(square, format="OGG" if subtype else "WAV", subtype=subtype)), "corpus", **options
    )
    audio = gs.Corpus("corpus")[0]["audio"]
    assert summary.notes == {"clipped": 1} and np.abs(audio).max() <= 1
    assert np.count_nonzero(np.diff(audio > 0)) <= 101


@pytest.mark.parametrize("storage", ["pcm", "original"])
@pytest.mark.parametrize(
    ("container", "codec", "rate"), [("ipod", "aac", 16000), ("adts", "aac", 16000), ("webm", "libopus", 48000)]
)
def test_m4a_aac_and_webm(container, codec, rate, storage):
    example = converted(manifest_of(through_ffmpeg(tone(3 * rate, rate), container, codec, rate)), codec=storage)[0]
    assert example["sample_rate"] == rate and 0 <= example["duration"] - 3 < 0.15
    assert np.abs(np.fft.rfft(example["audio"][rate : 2 * rate])).argmax() == 300


@pytest.mark.parametrize(("container", "codec", "rate"), [("ipod", "aac", 16000), ("webm", "libopus", 48000)])
def test_half_an_m4a_or_webm(container, codec, rate):
    whole = through_ffmpeg(tone(9 * rate, rate), container, codec, rate)
    with refused("m.jsonl:1", "truncated"):
        converted(manifest_of(whole[: len(whole) // 2]))


def test_without_the_extra_m4a_stops_even_a_skipping_conversion():
    manifest_of(through_ffmpeg(tone(900), "ipod", "aac"))
    script = (
        "import sys; sys.modules['av'] = None; import grainspeech as gs; gs.convert('m.jsonl', 'c', on_error='skip')"
    )
    assert (
        'pip install ".[ffmpeg]"'
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_opus_is_small_close_and_repeatable():
    manifest = manifest_of(audio_bytes(signal := tone(100 * RATE)))
    gs.convert(manifest, "one", codec="opus")
    gs.convert(manifest, "two", codec="opus")
    assert folder_bytes("one") == folder_bytes("two")
    assert np.load("one/audio.blocks.npy")["size"].sum() < len(signal) / 2
    in_one_piece = soundfile.read(io.BytesIO(audio_bytes(signal, format="OGG", subtype="OPUS")))[0]
    assert (gs.Corpus("one")[0]["audio"] - signal).std() < 1.05 * (in_one_piece - signal).std() < 0.05
    with refused("44100 Hz", "--sample-rate"):
        converted(manifest_of(audio_bytes(SIGNAL, 44100)), codec="opus")


def test_original_keeps_the_bytes_except_of_long_recordings_in_segments():
    from array_record.python.array_record_module import ArrayRecordReader

    write("short.flac", FLAC)
    write_wav("long.wav", long := noise(100 * RATE))
    rows = [
        {"audio_filepath": name, "offset": start, "duration": 1}
        for name in ("short.flac", "long.wav")
        for start in (3, 1)
    ]
    summary = gs.convert(write_jsonl("m.jsonl", rows), "corpus", codec="original")
    assert_audio(gs.Corpus("corpus"), [signal[start * RATE :][:RATE] for signal in (SIGNAL, long) for start in (3, 1)])
    records = ArrayRecordReader("corpus/audio-00000.array_record").read_all()
    assert records[0] == FLAC and len(records) == 3 and summary.notes == {"not_original": 1}


def test_channels_are_picked_averaged_or_joined():
    signal = noise(900, channels=3) // 3 * 3
    manifest = manifest_of(audio_bytes(signal))
    assert_audio(converted(manifest), [signal])
    assert_audio(converted(manifest, channels=[-1, 0]), [signal[:, [2, 0]]])
    assert_audio(converted(manifest, channels=1), [signal.mean(axis=1)])
    with refused("m.jsonl:1", "no channel 3"):
        converted(manifest, channels=[3])
    write_wav("b.wav", signal[:, 0])
    assert_audio(converted(write_jsonl("m.jsonl", [{"audio_filepath": ["b.wav", "a.wav"]}])), [signal[:, [0, 0, 1, 2]]])


def test_one_odd_file_converts_and_loads_once_described():
    corpus = corpus_of_signals([noise(1600), noise(4410, channels=2)], rate=[16000, 44100])
    with refused("44100"):
        gs.Loader(corpus, gs.Fixed(2))
    (batch,) = gs.Loader(corpus, gs.Fixed(2), [gs.Audio(sample_rate=16000, channels=1)], shuffle=False)
    np.testing.assert_array_equal(pcm(batch["audio"][0]), noise(1600))
    assert batch["audio"].shape == (2, 1600) and batch["audio"][1].std() > 0.01


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_files_joined_end_to_end_are_not_cut_to_the_first(format):
    with refused("m.jsonl:1", "joined"):
        converted(manifest_of(audio_bytes(SIGNAL, format=format) + audio_bytes(SIGNAL, format=format)))
