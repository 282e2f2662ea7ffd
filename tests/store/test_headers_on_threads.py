import gc
import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from grainspeech.store.layout import SPAN
from grainspeech.store.pages import Pages


def test_threads_read_headers_at_once_while_the_collector_hands_over_between_them():
    file = io.BytesIO()
    np.save(file, np.zeros(7, SPAN))

    def read(depth):
        if depth:  # the parser only goes wrong between threads at different depths
            return read(depth - 1)
        return Pages("table.npy", file.getvalue(), None).rows

    def hand_over(phase, info):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.set_threshold(10, 10**6, 10**6)
    gc.callbacks.append(hand_over)
    try:
        with ThreadPoolExecutor(4) as threads:
            counts = list(threads.map(read, range(40)))
    finally:
        gc.callbacks.remove(hand_over)
        gc.set_threshold(*thresholds)
    assert counts == [7] * 40
