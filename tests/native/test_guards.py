"""What keeps the C within its memory: the checks of structs when it loads, and of bounds before each call."""

import ctypes
import dataclasses
import re
import warnings

import numpy as np
import pytest
import soxr

import grainspeech as gs
from grainspeech.audio import kernels
from grainspeech.audio.fastflac import decode_fastflac, encode_fastflac
from grainspeech.audio.speed import speed_filter
from grainspeech.features.filter_banks import FilterBanks
from grainspeech.features.ops import NUMPY, Projection
from grainspeech.native import library, structs
from grainspeech.store import stream
from grainspeech.store.native_reader import NativeReader
from helpers import ROOT, assert_same_batches, noise, one_batch, run_python

pytestmark = pytest.mark.skipif(not library.native().library, reason="the guards are those of the native library")


@pytest.fixture
def load_again():
    """Gives a function that loads the library anew, and returns it with the text of its one warning."""

    def load():
        library.native.cache_clear()
        with pytest.warns(UserWarning, match="slower") as caught:
            loaded = library.native()
        (warning,) = caught
        return loaded, str(warning.message)

    yield load
    library.native.cache_clear()


def resampled_batch(clips):
    return [one_batch(gs.Corpus(clips.corpus)[:3], gs.Audio(sample_rate=11025))]


def test_every_struct_is_checked_on_both_sides():
    sources = "".join(path.read_text() for path in (ROOT / "grainspeech/native").glob("*.[ch]"))
    assert set(re.findall(r"^EXPORT_SIZE\((\w+)\)", sources, re.MULTILINE)) == set(structs.STRUCTS)
    declared = {one for one in vars(structs).values() if isinstance(one, type) and issubclass(one, ctypes.Structure)}
    assert declared <= set(structs.STRUCTS.values())
    for path in (ROOT / "grainspeech").rglob("*.py"):
        assert path.parent.name == "native" or "ctypes.Structure" not in path.read_text(), path


@pytest.mark.parametrize("name", structs.STRUCTS)
def test_a_struct_of_another_size_turns_the_library_off(monkeypatch, load_again, name):
    size = ctypes.sizeof(structs.STRUCTS[name])
    monkeypatch.setitem(structs.STRUCTS, name, ctypes.c_char * (size + 8))
    loaded, message = load_again()
    assert loaded.library is None
    assert f"the struct {name} has {size} bytes in C and {size + 8} in Python" in message


def test_a_library_that_lacks_a_size_is_not_used_and_batches_stay_the_same(clips, monkeypatch, load_again):
    expected = resampled_batch(clips)
    monkeypatch.setitem(structs.STRUCTS, "Newer", ctypes.c_int64)
    loaded, message = load_again()
    assert loaded.library is None
    assert "does not give the size of Newer" in message
    assert_same_batches(resampled_batch(clips), expected)


@pytest.mark.parametrize("version", ["0.1.30", "0.2.0-3-g1234567", "libsoxr-0.1.4"])
def test_an_unknown_libsoxr_is_only_called_through_python(clips, monkeypatch, load_again, version):
    expected = resampled_batch(clips)
    monkeypatch.setattr(soxr, "__libsoxr_version__", version)
    loaded, message = load_again()
    assert loaded.library and loaded.checksum and loaded.soxr is None
    assert f"libsoxr {version}" in message
    assert_same_batches(resampled_batch(clips), expected)


@pytest.mark.parametrize("version", ["0.1.3", "0.1.3-11-gedbdb40", "libsoxr-0.1.3"])
def test_the_known_libsoxr_is_used_however_it_was_built(monkeypatch, version):
    monkeypatch.setattr(soxr, "__libsoxr_version__", version)
    assert library._load().soxr


def test_a_libsoxr_whose_fields_have_moved_is_not_borrowed(monkeypatch, load_again):
    class Moved(ctypes.Structure):
        _fields_ = (("added", ctypes.c_double), *structs.SoxrQuality._fields_)

    monkeypatch.setattr(library, "SoxrQuality", Moved)
    loaded, message = load_again()
    assert loaded.soxr is None
    assert "not laid out as in libsoxr" in message


def test_extents_of_another_layout_are_read_in_python(clips, monkeypatch):
    expected = resampled_batch(clips)
    *others, count, done = stream.EXTENT.descr
    monkeypatch.setattr(stream, "EXTENT", np.dtype([*others, done, count]))
    with warnings.catch_warnings(record=True, action="default") as caught:
        found = resampled_batch(clips)
    (message,) = [str(warning.message) for warning in caught if "slower" in str(warning.message)]
    assert "EXTENT" in message
    assert_same_batches(found, expected)


def rows(numbers=(0, 1), lengths=(100, 100), channels=1):
    """Of a batch of two rows of 100 frames."""
    values = np.ones((2, 100, channels), np.float32)
    return kernels.SomeRows(values, np.array(numbers, np.int64), np.array(lengths, np.int64))


def excerpts(starts=(0, 40), lengths=(10, 10), shape=(50, 1)):
    return kernels.Excerpts(np.ones(shape, np.float32), np.array(starts), np.array(lengths))


def mix(sounds=None, places=(0, 90), gains=(1, 1), sound_gains=(1, 1)):
    kernels.mix(rows(), gains, sounds or excerpts(), np.array(places), sound_gains)


def reverberate(responses=None, delays=(0, 9)):
    kernels.reverberate(rows(), responses or excerpts(), np.array(delays))


def resample(target=None, rate=4000):
    kernels.resample_rows(rows(), 8000, target or rows(), rate, clip=True)


def play(source=None, starts=(0, 0), places=(0, 90), counts=(10, 10)):
    speed_filter(0.9).play(source or rows(), np.array(starts), rows(lengths=counts), np.array(places))


def filter_banks(**changes):
    banks = FilterBanks(np.ones(16, np.float32), 1, 16, Projection(np.ones((9, 2))))
    dataclasses.replace(banks, **changes)(NUMPY, np.ones((1, 100), np.float32))


def read_rows(encodings=2):
    target = np.empty((2, 10, 1), np.float32)
    NativeReader([]).read_rows(np.empty(0, stream.EXTENT), np.ones(encodings), target, True, 0, True)


def decode(start=0):
    decode_fastflac(encode_fastflac(noise(10, channels=1), 8000), start, 10, 1)


def test_what_just_fits_is_accepted():
    """The defaults above lie at the limits, so each case below is refused for its one change."""
    for function in (mix, reverberate, resample, play, filter_banks, read_rows, decode):
        function()
    assert kernels.moments(rows(lengths=(0, 100)))[0].tolist() == [[0], [1]]
    assert kernels.moments(rows((), ())).shape == (2, 0, 1)


OUT_OF_BOUNDS = {
    "row past the end": (lambda: kernels.moments(rows(numbers=(0, 2))), "batch of 2"),
    "negative row": (lambda: kernels.rescale(rows(numbers=(-1, 0)), 0, 1), "batch of 2"),
    "long row": (lambda: kernels.moments(rows(lengths=(1, 101))), "width, 100"),
    "negative length": (lambda: kernels.moments(rows(lengths=(1, -1))), "width, 100"),
    "float16": (lambda: kernels.moments(rows()._replace(values=np.ones((2, 100, 1), "f2"))), "float16"),
    "strided": (lambda: kernels.moments(rows()._replace(values=rows().values[::-1])), "contiguous"),
    "excerpt past the end": (lambda: mix(excerpts(starts=(0, 41))), "row 1, the excerpt has 10 frames from 41"),
    "excerpt before the start": (lambda: mix(excerpts(starts=(-1, 0))), "the excerpt"),
    "excerpt whose end overflows": (lambda: mix(excerpts(starts=(0, 2**63 - 1))), "the excerpt"),
    "negative excerpt": (lambda: mix(excerpts(lengths=(-1, 10))), "the excerpt"),
    "too few excerpts": (lambda: mix(excerpts((0,), (10,))), "their starts"),
    "excerpts of other channels": (lambda: mix(excerpts(shape=(50, 2))), "2 channels"),
    "flat excerpts": (lambda: mix(excerpts(shape=(50,))), "must be cut from"),
    "sound past the end": (lambda: mix(places=(0, 91)), "added sound"),
    "sound before the start": (lambda: mix(places=(-1, 0)), "added sound"),
    "too few places": (lambda: mix(places=(0,)), "their places"),
    "too few gains": (lambda: mix(gains=1), "their gains"),
    "too few gains of sounds": (lambda: mix(sound_gains=(1,)), "their sound_gains"),
    "response past the end": (lambda: reverberate(excerpts(lengths=(10, 11))), "the excerpt"),
    "long delay": (lambda: reverberate(delays=(0, 10)), "delay"),
    "negative delay": (lambda: reverberate(delays=(-1, 0)), "delay"),
    "too few delays": (lambda: reverberate(delays=(0,)), "their delays"),
    "too few targets": (lambda: resample(rows((0,), (100,))), "their targets"),
    "target of other channels": (lambda: resample(rows(channels=2)), "2 channels"),
    "rate of zero": (lambda: resample(rate=0), "rates"),
    "infinite rate": (lambda: resample(rate=np.inf), "rates"),
    "output past the end": (lambda: play(places=(0, 91)), "the output"),
    "output before the start": (lambda: play(places=(-1, 0)), "the output"),
    "short source": (lambda: play(rows(lengths=(100, 40))), "last window"),
    "source of other channels": (lambda: play(rows(channels=2)), "channels"),
    "too few starts": (lambda: play(starts=(0,)), "their starts"),
    "long window": (lambda: filter_banks(window=np.ones(17, np.float32)), "17 samples"),
    "negative hop": (lambda: filter_banks(hop=-1), "hop"),
    "wide filters": (lambda: filter_banks(filters=Projection(np.ones((10, 2)))), "10 frequencies"),
    "too few encodings": (lambda: read_rows(encodings=1), "only 1"),
    "sample before the file": (lambda: decode(start=-1), "no sample -1"),
}


@pytest.mark.parametrize("case", OUT_OF_BOUNDS)
def test_what_would_lead_the_c_outside_its_memory_is_refused(case):
    function, message = OUT_OF_BOUNDS[case]
    with pytest.raises(ValueError, match=message):
        function()


def test_bounds_are_also_checked_without_assertions(here):
    script = """
import numpy as np
from grainspeech.audio.kernels import SomeRows, moments
try:
    moments(SomeRows(np.ones((2, 100, 1), np.float32), np.array([0]), np.array([101])))
except ValueError as error:
    print(error)
"""
    assert "width, 100" in run_python("-O", "-c", script)
