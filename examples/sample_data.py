"""Writes the synthetic data that the manual's examples start from, into the working directory.

python examples/sample_data.py            `train.jsonl`, and forty tones of up to 2 s at 8 kHz in `wavs/`
python examples/sample_data.py speakers   `vox/` in VoxCeleb's layout, with a trial list, and `noise/`
python examples/sample_data.py meetings   `meetings/`, with an RTTM file beside each recording
python examples/sample_data.py units      `units/`, with fairseq's lists and HuBERT's cluster ids
python examples/sample_data.py words      `speech/`, with a `metadata.csv` of texts and speakers, and `noise/`
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
import soundfile

CLIP_RATE = 8000
RATE = 16000
HERTZ = {"a": 300, "b": 900, "c": 2000}

random = np.random.default_rng(40)


def save(path, audio):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio + random.normal(0, 0.005, len(audio)), RATE)


def voice(formant, samples):
    """A buzz at a random pitch. What tells one speaker from another is the frequency at which it is loudest."""
    harmonics = random.uniform(100, 140) * np.arange(1, 36)
    levels = np.exp(-((np.log(harmonics / formant) / 0.25) ** 2))
    waves = np.sin(2 * np.pi * np.outer(harmonics, np.arange(samples) / RATE))
    return 0.4 * levels @ waves / levels.sum()


def write_clips():
    with open("train.jsonl", "x") as manifest:  # never over one of your own
        Path("wavs").mkdir()
        for number, samples in enumerate(random.integers(CLIP_RATE // 20, 2 * CLIP_RATE, 40, endpoint=True)):
            path, label = f"wavs/clip{number}.wav", "abc"[number % 3]
            tone = 0.3 * np.sin(2 * np.pi * HERTZ[label] * np.arange(samples) / CLIP_RATE)
            soundfile.write(path, tone + random.normal(0, 0.02, samples), CLIP_RATE)
            columns = {"text": label * 2, "label": label, "speaker": f"s{number % 7}", "lang": "en"}
            print(json.dumps({"audio_filepath": path, **columns}), file=manifest)


def write_speakers():
    Path("vox").mkdir()
    Path("noise").mkdir()
    test_files = []
    for number, formant in enumerate(np.geomspace(400, 3000, 12)):
        part = "test" if number % 3 == 1 else "dev"
        for take in range(5):
            name = f"id{number:02}/video/{take}.wav"
            save(Path("vox", part, name), voice(formant, random.integers(RATE // 2, 2 * RATE)))
            if part == "test":
                test_files.append(name)
    with open("vox/trials.txt", "w") as trials:
        for first, second in itertools.combinations(test_files, 2):
            is_same_speaker = Path(first).parent == Path(second).parent
            print(int(is_same_speaker), first, second, file=trials)
    for number in range(3):
        save(Path(f"noise/{number}.wav"), random.normal(0, 0.1, 2 * RATE))


def write_meetings():
    Path("meetings").mkdir()
    for number in range(8):
        name = f"meeting{number}"
        audio = np.zeros(10 * RATE)
        with open(f"meetings/{name}.rttm", "w") as rttm:
            for speaker, formant in {"ann": 2400, "bo": 600}.items():
                for earliest in (0, 5):
                    start = earliest + random.integers(1, 25) / 10
                    duration = random.integers(10, 25) / 10
                    turn = voice(formant, round((duration - 0.03) * RATE))  # real labels are a little loose too
                    first = round(start * RATE)
                    audio[first : first + len(turn)] += turn
                    print(f"SPEAKER {name} 1 {start:.2f} {duration:.2f} <NA> <NA> {speaker} <NA> <NA>", file=rttm)
        save(Path(f"meetings/{name}.wav"), audio)


def write_units():
    """Each file holds one of four tones, whose number is the cluster id of all its frames."""
    Path("units").mkdir()
    for part, count in {"train": 24, "valid": 8}.items():
        with open(f"units/{part}.tsv", "w") as files, open(f"units/{part}.km", "w") as clusters:
            print(Path("units").absolute(), file=files)
            for number in range(count):
                name = f"{part}/{number}.wav"
                unit = number % 4
                frames = random.integers(50, 100)  # at 50 a second
                samples = frames * RATE // 50
                hertz = 310 + 720 * unit
                save(Path("units", name), 0.3 * np.sin(2 * np.pi * hertz * np.arange(samples) / RATE))
                print(name, samples, sep="\t", file=files)
                print(*[unit] * frames, file=clusters)


def write_words():
    """Each word is a tone of 0.15 s and a pause. Ann's tones are all higher than Bo's."""
    Path("speech").mkdir()
    Path("noise").mkdir()
    intervals = {"do": 1, "re": 1.5, "mi": 2.25}
    times = np.arange(round(0.15 * RATE)) / RATE
    with open("speech/metadata.csv", "w") as metadata:
        print("file_name,text,speaker,lang", file=metadata)
        for number in range(48):
            speaker, lowest = [("ann", 1500), ("bo", 300)][number % 2]
            language = ["en", "de"][number // 2 % 2]
            words = random.choice(list(intervals), random.integers(2, 5))
            tones = [0.3 * np.sin(2 * np.pi * lowest * intervals[word] * times) for word in words]
            save(Path(f"speech/{number}.wav"), np.concatenate([np.pad(tone, (0, RATE // 20)) for tone in tones]))
            print(f"{number}.wav", " ".join(words), speaker, language, sep=",", file=metadata)
    for number in range(3):
        save(Path(f"noise/{number}.wav"), random.normal(0, 0.1, 2 * RATE))


WRITERS = {
    "clips": write_clips,
    "speakers": write_speakers,
    "meetings": write_meetings,
    "units": write_units,
    "words": write_words,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("kind", nargs="?", choices=WRITERS, default="clips")
WRITERS[parser.parse_args().kind]()
