import jax.numpy as jnp
import numpy as np
import pytest
import torch

from grainspeech.features import NemoLogMel
from helpers import golden_cases, golden_signal

pytestmark = pytest.mark.golden


@golden_cases("nemo", "log_mel")
@pytest.mark.parametrize("library", [np.asarray, jnp.asarray, torch.as_tensor], ids=["numpy", "jax", "torch"])
def test_log_mel(case, library):
    signals = [golden_signal(signal)[:, 0] for signal in case["inputs"]["batch"]]
    lengths = np.array(list(map(len, signals)))
    audio = np.stack([np.pad(signal, (0, lengths.max() - len(signal))) for signal in signals])
    front_end = NemoLogMel(**case["params"])
    features, counts = map(np.asarray, front_end(library(audio), library(lengths)))
    expected = np.array(case["expected"]["features"], np.float32).swapaxes(1, 2)
    if case.get("flaw") == "N14":  # the frames before the samples that NeMo erases agree
        assert counts.tolist() == (lengths // 160).tolist() and features.shape == expected.shape
        features, expected = features[:, :4], expected[:, :4]
    else:
        assert counts.tolist() == case["expected"]["lengths"]
    tolerance = {"atol": 2e-3} if front_end.log else {"rtol": 1e-3}
    np.testing.assert_allclose(features, expected, **tolerance, strict=True)
