"""Miniatures of the corpora that Lhotse has recipes for. Each has its files, and what a right conversion holds."""

import gzip
import json
from typing import NamedTuple

import numpy as np
from layouts import mp4, textgrid

from helpers import audio_bytes, noise

RATE = 16000
ONE, TWO, LONG, OTHER = noise(RATE // 2, 1), noise(RATE // 4, 2), noise(2 * RATE, 3), noise(2 * RATE, 4)
STEREO = np.stack([LONG, OTHER], 1)
ARRAY = noise(2 * RATE, 5, channels=8)
FIRST, SECOND = slice(RATE // 4, RATE), slice(RATE, 3 * RATE // 2)  # the turns: 0.25 to 1 s, and 1 to 1.5 s
SPLITS = ("train", "dev", "test")


class Tree(NamedTuple):
    files: dict
    splits: dict  # for each, the samples and the text of every example
    arguments: tuple = ()  # of the command


def wav(signal, format="WAV"):
    return audio_bytes(signal, RATE, format)


def recipe_arguments(**arguments):
    return tuple(word for key, value in arguments.items() for word in ("--recipe-argument", f"{key}={value}"))


def ami(mic, signals):
    notes = "ami_public_manual_1.6.2"
    meetings = {"train": "ES2002a", "dev": "ES2003a", "test": "ES2004a"}
    agents = '<s nxt_agent="A" global_name="FEE1" channel="0"/><s nxt_agent="B" global_name="MEE2" channel="1"/>'
    listed = "".join(f'<m observation="{name}">{agents}</m>' for name in meetings.values())
    files = {f"{notes}/corpusResources/meetings.xml": f"<r>{listed}</r>"}
    for name in meetings.values():
        for agent, start, end, word in (("A", 0.25, 1, "yes"), ("B", 1, 1.5, "no")):
            segment = f'<r><segment transcriber_start="{start}" transcriber_end="{end}"/></r>'
            files[f"{notes}/segments/{name}.{agent}.segments.xml"] = segment
            files[f"{notes}/words/{name}.{agent}.words.xml"] = (
                f'<r><w starttime="{start}" endtime="{end}">{word}</w></r>'
            )
        for device, signal in {"Headset-0": LONG, "Headset-1": OTHER, "Array1-01": ARRAY[:, 0]}.items():
            files[f"wav_db/{name}/audio/{name}.{device}.wav"] = wav(signal)
    turns = list(zip(signals, ("YES", "NO"), strict=True))
    return Tree(
        files,
        dict.fromkeys(meetings, turns),
        ("--per-supervision", *recipe_arguments(mic=mic, partition="scenario-only")),
    )


def aishell():
    files = {f"data_aishell/wav/{split}/S1/{split}1.wav": wav(ONE) for split in SPLITS}
    files["data_aishell/wav/train/S1/untranscribed.wav"] = wav(TWO)
    files["data_aishell/transcript/aishell_transcript_v0.8.txt"] = "".join(f"{split}1 你好 世界\n" for split in SPLITS)
    return Tree(files, dict.fromkeys(SPLITS, ((ONE, "你好世界"),)))


def meeting_grid(first, second):
    return textgrid({first: [(0, 0.25, ""), (0.25, 1, "你好"), (1, 5, "")], second: [(0, 1, ""), (1, 1.5, "再见")]})


def aishell4():
    splits = ("train_L", "train_M", "train_S", "test")
    files = {f"{split}/wav/{split}1.flac": wav(ARRAY, "FLAC") for split in splits}
    files |= {f"{split}/TextGrid/{split}1.TextGrid": meeting_grid("001-M", "002-F") for split in splits}
    return Tree(files, dict.fromkeys(splits, ((ARRAY, "你好再见"),)))


def ali_meeting():
    files = {}
    for folder in ("Train_Ali_far", "Eval_Ali/Eval_Ali_far", "Test_Ali/Test_Ali_far"):
        files[f"{folder}/audio_dir/R1_M1_MS1.wav"] = wav(ARRAY)
        files[f"{folder}/textgrid_dir/R1_M1.TextGrid"] = meeting_grid("N_SPK1", "N_SPK2")
    turns = [(ARRAY[FIRST], "你好"), (ARRAY[SECOND], "再见")]
    return Tree(files, dict.fromkeys(("train", "eval", "test"), turns), ("--per-supervision",))


def chime6(turns, **arguments):
    files = {}
    spoken = [
        {"speaker": "P05", "ref": "U01", "start_time": "0:00:00.25", "end_time": "0:00:01.00", "words": "Yes."},
        {"speaker": "P05", "ref": "U02", "start_time": "0:00:01.00", "end_time": "0:00:01.50", "words": "No!"},
    ]
    for session in ("S02", "S09"):
        files[f"transcriptions/dev/{session}.json"] = json.dumps(spoken)
        for device, signal in {"U01.CH1": LONG, "U02.CH1": OTHER, "P05": ARRAY[:, :2]}.items():
            files[f"audio/dev/{session}_{device}.wav"] = wav(signal)
    expected = 2 * list(zip(turns, ("yes", "no"), strict=True))
    return Tree(files, {"dev": expected}, ("--per-supervision", *recipe_arguments(dataset_parts="dev", **arguments)))


def common_voice():
    table = 'client_id\tpath\tsentence\tage\tgender\taccents\tvariant\nab\tc.mp3\t"Hi\t\t\t\t\n'
    files = {"en/clips/c.mp3": wav(np.zeros(RATE, np.int16), "MP3"), "en/train.tsv": table}
    return Tree(files, {"train": [(np.zeros(RATE), '"Hi')]}, recipe_arguments(splits="[train]"))


def fleurs():
    files = {f"en_us/{split}/10.wav": wav(ONE) for split in SPLITS}
    row = f"7\t10.wav\tHi there.\thi there\th i |\t{len(ONE)}\tMALE\n"
    return Tree(
        files | {f"metadata/en_us/{split}.tsv": row for split in SPLITS}, dict.fromkeys(SPLITS, ((ONE, "hi there"),))
    )


def gigaspeech():
    segments = [
        {
            "sid": f"P1_S{i}",
            "speaker": "N/A",
            "begin_time": start,
            "end_time": end,
            "text_tn": text,
            "subsets": ["{XS}"],
        }
        for i, (start, end, text) in enumerate([(0.25, 1, "YES"), (1, 1.5, "NO")])
    ]
    audio = {"aid": "P1", "path": "audio/P1.flac", "duration": 2, "sample_rate": RATE, "channels": 1}
    listed = json.dumps({"audios": [audio | {"subsets": ["{XS}"], "segments": segments}]})
    files = {"audio/P1.flac": wav(LONG, "FLAC"), "GigaSpeech.json": listed}
    turns = [(LONG[FIRST], "YES"), (LONG[SECOND], "NO")]
    return Tree(files, {"XS": turns}, ("--per-supervision", *recipe_arguments(dataset_parts="XS")))


def libritts():
    files = {"dev-clean/84/1/84_1_1_1.wav": wav(ONE), "dev-clean/84/1/84_1.trans.tsv": "84_1_1_1\tNo. 1\tNumber one\n"}
    files["dev-clean/84/1/84_1.book.tsv"] = "84_1_1_1\tNo. 1\t12.5\n"
    return Tree(files, {"dev-clean": [(ONE, "Number one")]}, recipe_arguments(dataset_parts="dev-clean"))


def mls(folder, suffix, content, signal, **arguments):
    files = {f"{folder}/metainfo.txt": "SPEAKER | GENDER | PARTITION\n10 | F | train\n"}
    for split in SPLITS:
        files[f"{folder}/{split}/audio/10/20/10_20_0.{suffix}"] = content
        files[f"{folder}/{split}/transcripts.txt"] = "10_20_0\tdzień dobry\n"
    return Tree(files, dict.fromkeys(SPLITS, ((signal, "dzień dobry"),)), recipe_arguments(**arguments))


def musan():
    signals = {"music": ONE, "speech": TWO, "noise": LONG}
    files = {f"{part}/free/{part}-1.wav": wav(signal) for part, signal in signals.items()}
    files["music/free/ANNOTATIONS"] = "music-1 pop,rock N Ann\n"
    return Tree(files, {part: [(signal, None)] for part, signal in signals.items()})


def peoples_speech():
    parts = ("train/dirty_sa", "train/dirty", "train/clean_sa", "train/clean", "validation/validation", "test/test")
    row = {"identifier": "talk", "training_data": {"duration_ms": [500], "label": ["hi"], "name": ["talk/1.flac"]}}
    files = {f"{part}.json": json.dumps(row) + "\n" for part in parts}
    files |= {f"{part}/talk/1.flac": wav(ONE, "FLAC") for part in parts}
    return Tree(files, {part.partition("/")[2]: [(ONE, "hi")] for part in parts})


def rir_noise():
    places = {
        "point-noise-all": ("pointsource_noises/noise-1", ONE),
        "iso-noise-all": ("real_rirs_isotropic_noises/a_noise_1", STEREO),
        "real-rir-all": ("real_rirs_isotropic_noises/a_rir_1", ARRAY),
        "sim-rir-all": ("simulated_rirs/smallroom/Room001/Room001-1", TWO),
    }
    files = {f"{path}.wav": wav(signal) for path, signal in places.values()}
    return Tree(files, {split: [(signal, None)] for split, (_, signal) in places.items()})


def switchboard():
    files = {
        "LDC97S62/disc1/swb1/data/sw02001.sph": wav(STEREO, "NIST"),
        "swb_ms98/20/2001/sw2001A-ms98-a-trans.text": "A-1 0 0.25 [silence]\nA-2 0.25 1 yes\n",
        "swb_ms98/20/2001/sw2001B-ms98-a-trans.text": "B-1 1 1.5 no\n",
    }
    return Tree(files, {"all": [(LONG[FIRST], "yes"), (OTHER[SECOND], "no")]}, ("--per-supervision",))


def tedlium():
    files = {f"legacy/{split}/sph/Talk.sph": wav(LONG, "NIST") for split in SPLITS}
    turns = "Talk 1 ann 0.25 1 <o,f0,female> yes\nTalk 1 ann 1 1.5 <o,f0,female> no\n"
    return Tree(
        files | {f"legacy/{split}/stm/Talk.stm": turns for split in SPLITS}, dict.fromkeys(SPLITS, ((LONG, "yes no"),))
    )


def vctk():
    files = {
        "speaker-info.txt": "ID AGE GENDER ACCENTS REGION\np225 23 F English Surrey\n",
        "txt/p225/p225_001.txt": "Hi.\n",
    }
    for mic, signal in (("mic1", TWO), ("mic2", ONE)):
        files[f"wav48_silence_trimmed/p225/p225_001_{mic}.flac"] = wav(signal, "FLAC")
    return Tree(files, {"all": [(ONE, "Hi.")]}, recipe_arguments(use_edinburgh_vctk_url="true"))


def voxceleb():
    files = {"vox1_meta.csv": "ID\tName\tGender\tNationality\tSet\nid1\tAnn\tf\tUK\tdev\nid2\tBo\tm\tUS\ttest\n"}
    files |= {"wav/id1/video/00001.wav": wav(ONE), "wav/id2/video/00001.wav": wav(TWO)}
    return Tree(files, {"train": [(ONE, None)], "test": [(TWO, None)]})


def voxceleb2():
    files = {"vox2_meta.csv": "ID, Face, Gender, Set\nid3, n3, f, dev\n", "dev/aac/id3/video/00001.m4a": mp4(ONE, RATE)}
    return Tree(files, {"train": [(ONE, None)]}, recipe_arguments(voxceleb1_root="null", voxceleb2_root="my corpus"))


def voxpopuli():
    table = "session_id|start_time|end_time|speaker_id|gender|normed_text|original_text|split\n"
    table += "".join(f"s1|0.25|1.0|7|female|{split}|So.|{split}\n" for split in SPLITS)
    files = {
        "raw_audios/en/2009/s1_en.ogg": wav(np.zeros(2 * RATE), "OGG"),
        "asr_en.tsv.gz": gzip.compress(table.encode()),
    }
    return Tree(files, {split: [(np.zeros(2 * RATE)[FIRST], split)] for split in SPLITS})


# By the recipe's name, and any variant after a space.
TREES = {
    "ami": ami("ihm", [LONG[FIRST], OTHER[SECOND]]),
    "ami sdm": ami("sdm", [ARRAY[FIRST, 0], ARRAY[SECOND, 0]]),
    "aishell": aishell(),
    "aishell4": aishell4(),
    "ali_meeting": ali_meeting(),
    "chime6": chime6([STEREO[FIRST], STEREO[SECOND]]),
    "chime6 ihm": chime6([ARRAY[FIRST, :2], ARRAY[SECOND, :2]], mic="ihm"),
    "chime6 reference": chime6([LONG[FIRST], OTHER[SECOND]], use_reference_array="true"),
    "commonvoice": common_voice(),
    "fleurs": fleurs(),
    "gigaspeech": gigaspeech(),
    "libritts": libritts(),
    "ljspeech": Tree({"wavs/LJ1.wav": wav(ONE), "metadata.csv": "LJ1|In 1|In one\n"}, {"all": [(ONE, "In 1")]}),
    "mls": mls("mls_polish", "flac", wav(ONE, "FLAC"), ONE, opus="false"),
    "mls opus": mls("mls_polish_opus", "opus", audio_bytes(np.zeros(RATE), RATE, "OGG", "OPUS"), np.zeros(RATE)),
    "musan": musan(),
    "peoples_speech": peoples_speech(),
    "rir_noise": rir_noise(),
    "switchboard": switchboard(),
    "tedlium": tedlium(),
    "vctk": vctk(),
    "voxceleb": voxceleb(),
    "voxceleb 2": voxceleb2(),
    "voxpopuli": voxpopuli(),
}
