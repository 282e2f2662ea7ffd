"""Miniatures of corpora as people download them. Each gives its files, and what a right conversion holds."""

import io
import json
import zipfile

from helpers import RATE, audio_bytes, noise, write

A, B, LONG = noise(4000, 1), noise(6000, 2), noise(5 * RATE, 3)
TURNS = [(0.5, 1.75, "good morning"), (2.5, 4.0, "shall we start")]
SEGMENTS = [(LONG[round(start * RATE) : round(end * RATE)], text) for start, end, text in TURNS]
TEXTS = [(A, "Hello there, world."), (B, "Ça va bien")]
ONE, TWO = (text for _, text in TEXTS)


def lay_out(files, root="my corpus"):
    for name, content in files.items():
        write(f"{root}/{name}", content)
    return root


def flac(signal):
    return audio_bytes(signal, format="FLAC")


def mp4(signal, rate=RATE, start_seconds=0):
    """Without loss, as ALAC."""
    import av

    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("alac", rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(signal[None], format="s16p", layout="mono")
        frame.sample_rate, frame.pts = rate, start_seconds * rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def textgrid(tiers):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", "xmax = 5", "tiers? <exists>"]
    lines += [f"size = {len(tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        lines += [f"    item [{number}]:", '        class = "IntervalTier"', f'        name = "{name}"']
        lines += ["        xmin = 0", "        xmax = 5", f"        intervals: size = {len(intervals)}"]
        for i, (start, end, text) in enumerate(intervals, 1):
            lines += [f"        intervals [{i}]:", f"            xmin = {start}", f"            xmax = {end}"]
            lines += [f'            text = "{text}"']
    return "\n".join(lines) + "\n"


def speech_to_text():
    archive = zipped({"a.flac": flac(A), "b.flac": flac(B)}, zipfile.ZIP_STORED)
    rows = [
        f"u{i}\tflac.zip:{archive.index(flac(signal))}:{len(flac(signal))}\t{len(signal)}\t{text}\ts\n"
        for i, (signal, text) in enumerate(TEXTS)
    ]
    return {"flac.zip": archive, "train.tsv": "id\taudio\tn_frames\ttgt_text\tspeaker\n" + "".join(rows)}


GIGASPEECH = {
    "dataset": "GigaSpeech",
    "audios": [
        {
            "aid": "POD1",
            "path": "audio/podcast/P1/POD1.flac",
            "duration": 5,
            "segments": [
                {"sid": f"POD1_S{i}", "begin_time": start, "end_time": end, "text_tn": text, "subsets": ["{XL}"]}
                for i, (start, end, text) in enumerate(TURNS)
            ],
        }
    ],
    "version": "1",
}
VTT = (
    "WEBVTT\nKind: captions\n\nNOTE made by a tool\n\nfirst\n00:00.500 --> 00:01.750 align:start\n<v "
    "Ann>good <b>morning</b>\n\n"
    "00:00:02.500 --> 00:00:04.000\nshall we\nstart\n"
)
SRT = "1\n00:00:00,500 --> 00:00:01,750\ngood morning\n\n2\n00:00:02,500 --> 00:00:04,000\n<i>shall we</i>\nstart\n"
STM = (
    ";; a comment\nTalk 1 gap 0 0.5 <o,,unknown> ignore_time_segment_in_scoring\n"
    "Talk 1 ann 0.5 1.75 <o,f0,female> good morning\nTalk 1 bo 2.5 4.0 <o,f0,male> shall we start\n"
)
GRID = textgrid({"ann": [(0, 0.5, ""), TURNS[0], (1.75, 5, "")], "bo": [(0, 2.5, ""), TURNS[1], (4, 5, "")]})
HUB = {"data/a.wav": audio_bytes(A), "data/b.wav": audio_bytes(B)}
HUB["metadata.csv"] = f'file_name,transcription\ndata/a.wav,"{ONE}"\ndata/b.wav,{TWO}\n'

# Whole recordings with their text.
WHOLE = {
    "librispeech": {
        "84/121/84-121-0000.flac": flac(A),
        "84/121/84-121-0001.flac": flac(B),
        "84/121/84-121.trans.txt": f"84-121-0000 {ONE}\n84-121-0001 {TWO}\n",
    },
    "mls": {
        "audio/10/20/10_20_000000.flac": flac(A),
        "audio/10/20/10_20_000001.flac": flac(B),
        "transcripts.txt": f"10_20_000000\t{ONE}\n10_20_000001\t{TWO}\n",
        "segments.txt": "10_20_000000\thttp://example.org/a.mp3\t1.0\t2.0\n10_20_000001\thttp://example.org/a.mp3\t3\t4\n",
    },
    "a table of any name": {
        "wav/a.wav": audio_bytes(A),
        "wav/b.wav": audio_bytes(B),
        "doc/all.txt": f"a {ONE}\nb {TWO}\n",
    },
    "a table with a header": {
        "a.wav": audio_bytes(A),
        "b.wav": audio_bytes(B),
        "t.csv": f'id,text\na,"{ONE}"\nb,{TWO}\n',
    },
    "vctk": {
        "wav48_silence_trimmed/p225/p225_001_mic1.flac": flac(A),
        "wav48_silence_trimmed/p225/p225_002_mic2.flac": flac(B),
        "txt/p225/p225_001.txt": ONE + "\n",
        "txt/p225/p225_002.txt": TWO + "\n",
    },
    "libritts": {
        **{f"1/2/{name}.wav": audio_bytes(signal) for name, signal in zip("ab", (A, B), strict=True)},
        "1/2/a.original.txt": ONE,
        "1/2/b.original.txt": TWO,
    },
    "fleurs": {
        "audio/train/10001.wav": audio_bytes(A),
        "audio/train/10002.wav": audio_bytes(B),
        "train.tsv": f"7\t10001.wav\t{ONE}\thello there world\th e l l o |\t4000\tMALE\n"
        f"9\t10002.wav\t{TWO}\tça va bien\tç a | v a |\t6000\tFEMALE\n",
    },
    "timit": {
        "DR1/FABC0/SX1.WAV": audio_bytes(A, format="NIST"),
        "DR1/FABC0/SX1.TXT": f"0 4000 {ONE}\n",
        "DR1/FABC0/SX1.WRD": "800 1600 hello\n1600 2400 there\n",
        "DR1/FABC0/SX1.PHN": "0 800 h#\n800 1200 hh\n",
        "DR1/MABC0/SX1.WAV": audio_bytes(B, format="NIST"),
        "DR1/MABC0/SX1.TXT": f"0 6000 {TWO}\n",
    },
    "hubert": {
        "wav/a.flac": flac(A),
        "wav/x/b.flac": flac(B),
        "train.tsv": "wav\na.flac\t4000\nx/b.flac\t6000\n",
        "train.wrd": f"{ONE}\n{TWO}\n",
        "train.km": "5 5 9\n1 2\n",
    },
    "speech to text": speech_to_text(),
    "a hub folder": HUB,
    "a hub zip": {"all.zip": zipped({f"set/{name}": content for name, content in HUB.items()})},
    "a hub folder with splits": {
        "test/a.wav": audio_bytes(A),
        "test/metadata.jsonl": json.dumps({"file_name": "a.wav", "text": ONE}) + "\n",
        "train/a.wav": audio_bytes(B),
        "train/metadata.csv": f"file_name,text\na.wav,{TWO}\n",
    },
}
WHOLE["librispeech in a zip"] = {"all.zip": zipped(WHOLE["librispeech"])}
WHOLE["vctk in a zip"] = {"all.zip": zipped(WHOLE["vctk"])}

# One long recording, whose turns are `TURNS`.
TIMED = {
    "tedlium": {"sph/Talk.sph": audio_bytes(LONG, format="NIST"), "stm/Talk.stm": STM},
    "one stm for all": {"Talk.wav": audio_bytes(LONG), "ref.stm": STM + "Other 1 cy 0 1 unheard\n"},
    "vtt": {"abc.wav": audio_bytes(LONG), "abc.en.vtt": VTT},
    "srt": {"abc.wav": audio_bytes(LONG), "abc.srt": SRT},
    "audacity": {"a.wav": audio_bytes(LONG), "a.txt": "".join(f"{a:f}\t{b:f}\t{text}\n" for a, b, text in TURNS)},
    "textgrid": {"a.wav": audio_bytes(LONG), "a.TextGrid": GRID},
}
OTHERS = {
    "gigaspeech": {"audio/podcast/P1/POD1.flac": flac(LONG), "GigaSpeech.json": json.dumps(GIGASPEECH, indent=2)},
    "ctm": {"a.wav": audio_bytes(LONG), "a.ctm": "a 1 0.5 0.25 good 0.9\na 1 1.0 0.75 morning\n"},
    "esc50": {
        "audio/1-100-A-0.wav": audio_bytes(A),
        "audio/1-101-A-7.wav": audio_bytes(B),
        "meta/esc50.csv": "filename,fold,target,category\n1-100-A-0.wav,1,0,dog\n1-101-A-7.wav,1,7,train\n",
    },
}
ALL = WHOLE | TIMED | OTHERS
