import pytest

import grainspeech as gs
from helpers import assert_same_batches, corpus_of_signals, noise, refused, write

CONFIG = """\
corpus:
  path: elsewhere
  filter: {max_duration: 5, where: "label != 'b'"}
  split: {fractions: [0.8, 0.2], part: 0, by: speaker}
  subset: {examples: 20, seed: 4}
batching:
  buckets: {seconds: 2e1, shapes: 3}
fields:
  - audio
  - label: {column: speaker}
seed: 7
shuffle: yes
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_builds_the_same_objects(clips, corpus, here, encoding):
    write("c.yaml", CONFIG.replace("\n", "\r\n").encode(encoding))
    view = (
        corpus.filter(max_duration=5, where="label != 'b'")
        .split([0.8, 0.2], by="speaker")[0]
        .subset(examples=20, seed=4)
    )
    by_hand = gs.Loader(view, gs.Buckets(20, shapes=3), [gs.Audio(), gs.Label("speaker")], seed=7, shard=(1, 2))
    configured = gs.Loader.from_config("c.yaml", corpus=clips.corpus, shard=(1, 2))
    assert_same_batches(configured, by_hand)
    assert iter(configured).get_state() == iter(by_hand).get_state()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed: 7", "sead: 7", "unknown key 'sead'.*Did you mean 'seed'"),
        ("shapes:", "shape:", r"'shape' in batching.buckets.*Did you mean 'shapes'"),
        ("buckets:", "bucket:", "Did you mean 'buckets'"),
        ("max_duration", "max_durations", "corpus.filter.*Did you mean 'max_duration'"),
        ("subset:", "subsets:", "Did you mean 'subset'"),
        ("column:", "colum:", r"fields\[1\].label.*Did you mean 'column'"),
        ("seconds: 2e1, ", "", "needs the key 'seconds'"),
        ("shapes: 3", "shapes: many", "shapes is 'many'"),
        ("part: 0", "part: 2", "from 0 to 1"),
        ("shuffle: yes", "seed: 8", "line 12.*twice"),
        ("seed: 7", "seed: [7", "not valid YAML.*line"),
        ("seed: 7", "seed: !!python/object/apply:os.mkdir [ran]", "not valid YAML"),
        (CONFIG, "", "must be a mapping"),
    ],
)
def test_mistakes_are_named(clips, here, old, new, message):
    write("c.yaml", CONFIG.replace(old, new))
    with refused(r"c\.yaml", message):
        gs.Loader.from_config("c.yaml", corpus=clips.corpus)
    assert not (here / "ran").exists()


def test_yes_and_no_are_words_in_a_vocabulary(here):
    write("c.yaml", "batching: {fixed: {size: 3}}\nfields: [label: {vocabulary: [yes, no, on]}]\nshuffle: no")
    (batch,) = gs.Loader.from_config("c.yaml", corpus=corpus_of_signals([noise(9)] * 3, label=["on", "no", "yes"]))
    assert batch["label"].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("keys", "make"),
    [
        ("select: [5, 3, 9]", lambda corpus: corpus.select([5, 3, 9])),
        ("slice: {start: 2, stop: 9}", lambda corpus: corpus[2:9]),
        ("filter: {where: is_loud}", lambda corpus: corpus.filter(where="snr > 9")),
        ("slice: 2, with_column: {name: x, values: [1, 2]}", lambda corpus: corpus[:2].with_column("x", [1, 2])),
        (
            "split: {fractions: [0.5, 0.5], part: 1, stable: true}",
            lambda corpus: corpus.split([0.5, 0.5], stable=True)[1],
        ),
        ("speeds: [0.9, 1.1], crop: 1", lambda corpus: corpus.speeds([0.9, 1.1]).crop(1)),
        ("join: {seconds: 9, by: label}, segments: 7", lambda corpus: corpus.join(9, by="label").segments(7)),
        ("with_partner: {name: p, same: label}", lambda corpus: corpus.with_partner("p", same="label")),
        (
            "partition: {by: label, temperature: 2}",
            lambda corpus: gs.Mix(list(corpus.partition("label").values()), temperature=2, order="shuffled"),
        ),
    ],
)
def test_every_view_has_its_key(clips, corpus, here, keys, make):
    write("c.yaml", f"corpus: {{path: x, {keys}}}\nbatching: {{fixed: {{size: 4}}}}")
    functions = {"is_loud": lambda example: example["snr"] > 9}
    configured = gs.Loader.from_config("c.yaml", corpus=clips.corpus, functions=functions)
    assert_same_batches(configured, gs.Loader(make(corpus), gs.Fixed(4)))


def test_a_concatenation_in_a_config(clips, corpus):
    parts = [{"path": clips.corpus, "slice": 3}, str(clips.corpus)]
    configured = gs.Loader.from_config({"corpus": {"concatenate": parts}, "batching": {"fixed": {"size": 4}}})
    assert configured.corpus.column("id") == corpus.column("id")[:3] + corpus.column("id")
