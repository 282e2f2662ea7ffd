import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from grainspeech.base.keyed import Draws, Permutation, make_key, permute_each


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_permutation_is_one_and_the_same_whole_or_by_item(size, key):
    order = Permutation(size, key)
    values = order.take(np.arange(size))
    assert sorted(values) == list(range(size))
    assert [order.at(i) for i in range(min(size, 20))] == values[:20].tolist()


def test_every_item_is_about_as_likely_at_every_place():
    counts = np.zeros((5, 5))
    for seed in range(3000):
        order = Permutation(5, make_key(seed))
        counts[range(5), [order.at(i) for i in range(5)]] += 1
    assert np.abs(counts / 600 - 1).max() < 0.15


def test_neighbours_are_scattered():
    values = Permutation(10**8, make_key(1)).take(np.arange(20_000))
    assert abs(np.corrcoef(values[:-1], values[1:])[0, 1]) < 0.03
    assert np.histogram(values, 10, (0, 10**8))[0].min() > 1800


def test_values_are_pinned_because_checkpoints_depend_on_them():
    assert make_key(0, 1, "bucket") == 10358096156713703249
    assert Permutation(10, 7).take(np.arange(10)).tolist() == [5, 6, 0, 8, 1, 2, 7, 9, 3, 4]
    assert Permutation(2**31 - 1, 7).at(123456789) == 649511810
    assert (Draws(7).uniform(), Draws(7).below(1000)) == (0.01678829452815611, 804)


@given(
    st.lists(st.tuples(st.integers(1, 10**9) | st.integers(1, 30), st.integers(0, 2**64 - 1)), min_size=1, max_size=40)
)
def test_many_permutations_at_once_agree_with_each_alone(rows):
    sizes, keys = np.array([size for size, _ in rows]), np.array([key for _, key in rows], np.uint64)
    expected = [Permutation(size, key).at(size // 2) for size, key in rows]
    assert permute_each(sizes // 2, sizes, keys).tolist() == expected
