import itertools
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch

import grainspeech as gs
from grainspeech.adapters.torch import transfer
from grainspeech.base import buffers
from grainspeech.torch import TorchLoader
from helpers import assert_same_batches, is_slow, refused


@pytest.fixture
def epochs(corpus):
    batches = list(gs.Loader(corpus, gs.Fixed(16), epochs=4))
    return [batches[start : start + 4] for start in range(0, 16, 4)]


@pytest.fixture
def make(corpus):
    return lambda **options: TorchLoader(gs.Loader(corpus, gs.Fixed(16)), **options)


def test_each_loop_is_one_new_epoch_of_tensors(make, epochs):
    loader = make()
    assert len(loader) == 4
    assert_same_batches(loader, epochs[0])
    assert isinstance(next(iter(loader))["audio"], torch.Tensor)  # an abandoned epoch is not taken up again
    assert_same_batches(loader, epochs[2])
    loader.set_epoch(0)
    assert_same_batches(loader, epochs[0])


@pytest.mark.parametrize("taken", [0, 3, 4])
def test_a_saved_state_finishes_its_epoch(make, epochs, taken):
    first = make()
    first.set_epoch(1)
    list(itertools.islice(first, taken))
    second = make()
    second.load_state_dict(first.state_dict())
    second.set_epoch(1 + taken // 4)
    iter(second)  # as trainers do, before the loop that counts
    assert_same_batches(second, epochs[1][taken:] or epochs[2])


def test_cuda_without_a_gpu_is_a_clear_error(make):
    with refused("CUDA devices", "device='cpu'"):
        make(device=f"cuda:{torch.cuda.device_count()}")


def test_cuda_is_not_started_before_the_first_batch(make, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1 / 0)
    batches = iter(make(device="cuda"))
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_audio_is_read_straight_into_the_memory_that_a_transfer_gives(corpus, epochs):
    given = []
    with buffers.allocating_with(lambda size: given.append(np.empty(size, np.uint8)) or given[-1]):
        batch = gs.Loader(corpus, gs.Fixed(16)).batches[0]
    assert_same_batches([batch], epochs[0][:1])
    assert len(given) == 1 and np.shares_memory(given[0], batch["audio"])


def test_a_transform_s_seeds_do_not_depend_on_the_ranks(corpus):
    def seeds_by_example(shards):
        loaders = (gs.Loader(corpus, gs.Buckets(25), shard=shard) for shard in shards)
        made = [TorchLoader(one, transform=lambda batch, seeds: (batch, seeds)) for one in loaders]
        return [gs.gather(pair for batches in made for pair in batches)[1].tolist() for _ in range(2)]

    first, second = seeds_by_example([None])
    assert seeds_by_example([(rank, 3) for rank in range(3)]) == [first, second] and len({*first, *second}) == 120


@pytest.mark.parametrize("ranks", [1, 2])
@is_slow
def test_the_largest_buckets_are_the_most_rows_that_a_step_takes(corpus, ranks):
    def step(batch):
        if batch["audio"].numel() > 100_000:
            raise torch.OutOfMemoryError

    corpus = gs.Corpus([corpus] * 2)  # so that every bucket has examples enough
    planned = gs.Loader(corpus, gs.Buckets(6, shapes=3))
    found = TorchLoader(planned).largest_buckets(step, ranks=ranks)
    widths = [spec["audio"].shape[1] for spec in planned.specs()]
    shapes = [spec["audio"].shape for spec in gs.Loader(corpus, found, shard=(0, ranks)).specs()]
    assert shapes == [(100_000 // width, width) for width in widths]
    with refused("not even one row"):
        TorchLoader(planned).largest_buckets(lambda batch: step({"audio": batch["audio"].repeat(9, 1)}))


def test_without_torch_the_error_names_the_extra():
    script = "import sys; sys.modules['torch'] = None; import grainspeech.torch"
    assert (
        'pip install ".[torch]"'
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_a_state_from_an_epoch_s_last_batch_does_not_replay_it(make, epochs):
    first, second = make(), make()
    states = [first.state_dict() for _ in first]
    second.load_state_dict(states[-1])
    second.set_epoch(0)
    assert list(second) == []
    second.set_epoch(1)
    assert_same_batches(second, epochs[1])
    second.set_epoch(1)
    assert_same_batches(second, epochs[1])


@pytest.mark.parametrize("error", [OSError, StopIteration])
def test_a_failed_step_is_raised_and_tried_again(corpus, error):
    failing = []

    def flaky(audio, sample_rate, generator):
        if failing:
            raise failing.pop()
        return audio

    loader = gs.Loader(corpus, gs.Fixed(16), [gs.Audio(transforms=[gs.transforms.Custom(flaky)])], threads=0)
    batches = iter(TorchLoader(loader))
    first = next(batches)
    failing.append(error())
    with pytest.raises((OSError, RuntimeError)):
        next(batches)
    assert_same_batches([first, *batches], loader)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"persistent_workers": True, "multiprocessing_context": "spawn"}, marks=is_slow)],
    ids=["fork", "spawn"],
)
def test_a_dataloader_s_workers_share_out_each_epoch(make, epochs, options):
    loader = make()
    wrapped = torch.utils.data.DataLoader(loader, batch_size=None, num_workers=3 - bool(options), **options)
    assert len(wrapped) == 4
    for epoch in range(2):
        assert_same_batches(wrapped, epochs[epoch])
    with refused("directly"):
        loader.state_dict()
    loader.set_epoch(3)
    assert_same_batches(wrapped, epochs[3])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("saved_at", "limit"), [(6, 1.0), (4, 1.0), (3, 3)])
def test_lightning_resumes_in_mid_epoch(make, epochs, tmp_path, saved_at, limit):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

        def training_step(self, batch):
            self.seen.append(batch)
            return self.weight * batch["audio"].mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(**resume):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
        lightning.Trainer(max_epochs=3, limit_train_batches=limit, callbacks=[saver], **quiet).fit(
            model := Model(), make(), **resume
        )
        return model.seen

    expected = [batch for epoch in epochs[:3] for batch in epoch[: 3 if limit == 3 else 4]]
    assert_same_batches(fit(), expected)
    assert_same_batches(fit(ckpt_path=tmp_path / f"step={saved_at}.ckpt"), expected[saved_at:])


def test_the_largest_buckets_try_the_most_audio_with_the_most_tokens(corpus):
    shortest = int(np.argmin(corpus.column("duration")))
    view = corpus.with_column("text", ["a" * (100 if index == shortest else 5) for index in range(60)])
    tried = set()

    def step(batch):
        audio, _, tokens, _ = batch
        tried.add((audio.shape[1], tokens.shape[1]) if len(audio) > 1 else None)
        if len(audio) > 7:
            raise RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED")

    batches = TorchLoader(gs.Loader(view, gs.Fixed(1), [gs.Audio(), gs.Tokens()]), style="nemo")
    assert batches.largest_buckets(step).rows == (7,) and tried - {None} == {(max(corpus.column("num_samples")), 100)}
    with pytest.raises(RuntimeError, match="size of tensor"):
        batches.largest_buckets(lambda batch: torch.ones(2) + torch.ones(3))


def test_lightning_s_deepspeed_strategy_finds_the_rows(corpus):
    from lightning.pytorch.strategies import DeepSpeedStrategy

    strategy = mock.Mock()
    strategy.lightning_module.trainer.fit_loop._data_source.dataloader.return_value = TorchLoader(
        gs.Loader(corpus, gs.Fixed(12), shard=(0, 2))
    )
    assert DeepSpeedStrategy._auto_select_batch_size(strategy) == 6


def test_only_what_is_in_the_batch_takes_the_memory_for_a_device(corpus):
    taken = []

    def allocate(size):
        taken.append(np.empty(size, np.uint8))
        return taken[-1]

    with buffers.allocating_with(allocate):
        batch = gs.Loader(corpus, gs.Fixed(4), [gs.Features(gs.features.Fbank())], threads=0).batches[0]
    assert [np.shares_memory(memory, batch["features"]) for memory in taken] == [True]


def test_a_device_has_one_stream_for_copies(monkeypatch, request):
    monkeypatch.setattr(torch.cuda, "Stream", mock.Mock(side_effect=lambda device: object()))
    request.addfinalizer(transfer._side_stream.cache_clear)
    for index in (0, 1, 0, 0, 1):
        transfer.transfer_to(torch.device("cuda", index))
    assert torch.cuda.Stream.call_count == 2
