"""Full convolution by overlap-add."""

import numpy as np

from grainspeech.audio.samples import Signal

_LANES = 4  # scipy transforms this many rows at once with SIMD, and the rest one by one


def convolve(signal: Signal, response: Signal) -> Signal:
    """Channel by channel. Several short FFTs fit the CPU's cache, and are about twice as fast as a long one."""
    import scipy.fft  # here, as it takes longer to import than all of this package

    (samples, channels) = signal.shape
    tail = len(response) - 1
    blocks = max(samples // max(3 * tail, 4096) // _LANES * _LANES, _LANES if samples >= _LANES * tail else 1)
    step = max(-(-samples // blocks), tail)
    size = scipy.fft.next_fast_len(step + tail, real=True)
    padded = np.zeros((channels, blocks * step), np.float32)
    padded[:, :samples] = signal.T
    spectra = scipy.fft.rfft(padded.reshape(channels, blocks, step), size)
    spectra *= scipy.fft.rfft(response.T, size)[:, None]
    parts = scipy.fft.irfft(spectra, size)
    result = np.zeros((channels, blocks + 1, step), np.float32)
    result[:, :-1] = parts[..., :step]
    result[:, 1:, :tail] += parts[..., step : step + tail]
    return result.reshape(channels, -1)[:, : samples + tail].T
