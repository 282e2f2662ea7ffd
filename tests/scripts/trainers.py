"""One rank of a run under each trainer. Each trains, logs the valid rows of every step, and then evaluates.

With `die_at`, the run saves at step 4 and its last rank is killed at that step.
"""

import json
import os
import signal
import warnings

import accelerate
import lightning
import numpy as np
import torch
import transformers
from speech_models import audio_language_model, chat_tokenizer, language_model, wav2vec2, weights_of

import grainspeech as gs
import grainspeech.hf
from grainspeech.torch import TorchLoader
from helpers import refused

SAVED_AT, EPOCHS, LEARNING_RATE = 4, 2, 0.05


def training_loader(corpus):
    fields = [gs.Audio(transforms=[gs.transforms.Gain()]), gs.Label(), gs.Tokens("speaker")]
    return gs.Loader(gs.Corpus(corpus), gs.Buckets(40, shapes=2), fields)


def evaluation_loader(corpus):
    """Its last batch has one row, so some ranks get only filler."""
    return gs.Loader(gs.Corpus(corpus), gs.Fixed(59), [gs.Audio(), gs.Label(), gs.Tokens("speaker")])


def for_ctc(loader):
    return loader.map(lambda batch: {key: values for key, values in batch.items() if key != "label"})


class Run:
    def __init__(self, corpus, folder, log, die_at=None):
        self.corpus, self.folder, self.log, self.die_at = corpus, folder, log, die_at

    def note(self, step, index, valid):
        rank, ranks = (int(os.environ.get(name, default)) for name, default in (("RANK", 0), ("WORLD_SIZE", 1)))
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else rank
        with open(f"{self.log}.{rank}", "a") as file:
            print(json.dumps([step, np.asarray(index)[np.asarray(valid)].tolist()]), file=file)
        if step == self.die_at and rank == ranks - 1:
            os.kill(os.getpid(), signal.SIGKILL)

    def finish(self, model, index, scores, loss):
        if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
            np.savez(self.log, weights=weights_of(model), index=index, scores=scores, loss=loss)


def with_transformers(run):
    class Noting(gs.hf.Trainer):
        def get_batch_samples(self, *arguments):
            batches, items = super().get_batch_samples(*arguments)
            for number, inputs in enumerate(batches, 1):
                step = self._train_batches.state_dict()["step"] - len(batches) + number
                run.note(step, inputs.facts.index, inputs.facts.valid)
            return batches, items

    arguments = transformers.TrainingArguments(
        run.folder,
        use_cpu=True,
        ddp_backend="gloo" if os.environ["WORLD_SIZE"] != "1" else None,
        num_train_epochs=EPOCHS,
        gradient_accumulation_steps=2,
        optim="sgd",
        learning_rate=LEARNING_RATE,
        save_strategy="steps" if run.die_at else "no",
        save_steps=SAVED_AT // 2,
        disable_tqdm=True,
    )
    model = wav2vec2("CTC", vocab_size=12, ctc_loss_reduction="mean", ctc_zero_infinity=True)
    trainer = Noting(model, arguments, train_dataset=for_ctc(training_loader(run.corpus)))
    saved = run.folder / f"checkpoint-{SAVED_AT // 2}"
    trainer.train(saved.exists() and str(saved))
    output = trainer.predict(for_ctc(evaluation_loader(run.corpus)))
    run.finish(model, np.arange(len(output.predictions)), output.predictions[:, 0, 0], output.metrics["test_loss"])


def errors_of(model, batch):
    return (model(batch["audio"][:, :4])[:, 0] - batch["label"]) ** 2


def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(4, 1)


def with_accelerate(run):
    accelerator, model = accelerate.Accelerator(cpu=True), linear()
    batches = TorchLoader(training_loader(run.corpus), accelerator.device)
    model, optimizer, batches = accelerator.prepare(model, torch.optim.SGD(model.parameters(), LEARNING_RATE), batches)
    accelerator.register_for_checkpointing(batches)
    if (run.folder / "saved").exists():
        accelerator.load_state(run.folder / "saved")
    for epoch in range(batches.state_dict()["step"] // len(batches), EPOCHS):
        batches.set_epoch(epoch)
        for batch in batches:
            run.note(step := batches.state_dict()["step"], batch["index"], batch["valid"])
            rows = accelerator.reduce(batch["valid"].sum(), "sum")
            accelerator.backward((errors_of(model, batch) * batch["valid"]).sum() * accelerator.num_processes / rows)
            optimizer.step()
            optimizer.zero_grad()
            if run.die_at and step == SAVED_AT:
                accelerator.save_state(run.folder / "saved")
    with torch.no_grad():
        index, errors = gs.gather(
            (batch, errors_of(model, batch)) for batch in TorchLoader(evaluation_loader(run.corpus))
        )
    run.finish(model, index, errors, errors.mean())


class Data(lightning.LightningDataModule):
    def __init__(self, corpus):
        super().__init__()
        # Made before there are any ranks, as a spawned run does.
        self.training, self.evaluation = TorchLoader(training_loader(corpus)), TorchLoader(evaluation_loader(corpus))

    def train_dataloader(self):
        return self.training

    def val_dataloader(self):
        return self.evaluation

    test_dataloader = predict_dataloader = val_dataloader


class Module(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.model = run, linear()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), LEARNING_RATE)

    def training_step(self, batch):
        self.run.note(self.global_step + 1, batch["index"], batch["valid"])
        rows = self.trainer.strategy.reduce(batch["valid"].sum(), reduce_op="sum")
        return (errors_of(self.model, batch) * batch["valid"]).sum() * self.trainer.world_size / rows

    def validation_step(self, batch):
        errors = errors_of(self.model, batch)[batch["valid"]]
        self.log("error", errors.sum() / max(len(errors), 1), batch_size=len(errors), sync_dist=True)

    test_step = validation_step

    def predict_step(self, batch):
        return {"index": batch["index"], "valid": batch["valid"]}, errors_of(self.model, batch)

    def on_train_end(self):
        """A spawned run cannot return predictions, and each further call would spawn again."""
        with torch.no_grad():
            index, errors = gs.gather(map(self.predict_step, self.trainer.val_dataloaders))
        self.run.finish(self.model, index, errors, float(self.trainer.callback_metrics["error"]))


def with_lightning(run, strategy="ddp"):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        run.folder, "{step}", save_top_k=-1, every_n_train_steps=SAVED_AT
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy=strategy,
        devices=int(os.environ["WORLD_SIZE"]) if strategy == "ddp" else 2,
        max_epochs=EPOCHS,
        callbacks=[saver] if run.die_at else [],
        enable_checkpointing=bool(run.die_at),
        **dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False),
    )
    module, data, saved = Module(run), Data(run.corpus), run.folder / f"step={SAVED_AT}.ckpt"
    trainer.fit(module, data, ckpt_path=saved if saved.exists() else None)
    if strategy == "ddp":
        index, errors = gs.gather(trainer.predict(module, data))
        assert index.tolist() == list(range(60))
        for evaluate in (trainer.validate, trainer.test):
            np.testing.assert_allclose(evaluate(module, data, verbose=False)[0]["error"], errors.mean(), rtol=1e-5)


def with_text_on_one_rank(run):
    """Under DDP with gradient checkpointing, where the second rank never runs the encoder."""
    messages = [{"role": "user", "content": "{audio}?"}, {"role": "assistant", "content": "{text}"}]
    heard = gs.Features(
        gs.features.WhisperLogMel(seconds=2), name="audio", audio=gs.Audio(name="waveform", optional=True)
    )
    loader = gs.Loader(
        gs.Corpus(run.corpus), gs.Fixed(2), [heard, gs.targets.Chat(chat_tokenizer(), messages)], shuffle=False
    )
    model = audio_language_model()
    model.activation_checkpointing_enable()
    arguments = transformers.TrainingArguments(
        run.folder,
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=3,
        save_strategy="no",
        disable_tqdm=True,
        activation_checkpointing=True,
    )
    run.finish(model, [], [], gs.hf.Trainer(model, arguments, train_dataset=loader).train().training_loss)


def with_shared_rows(run):
    """accelerate splits no model on CPUs. So each rank has a whole one, and the Trainer is told that they are parts."""
    ranks = int(os.environ["WORLD_SIZE"])
    model = language_model()
    chat = gs.targets.Chat(
        chat_tokenizer(), [{"role": "user", "content": "?"}, {"role": "assistant", "content": "{text}"}]
    )
    loader = gs.Loader(gs.Corpus(run.corpus), gs.Fixed(2), [chat])
    backend = "gloo" if ranks > 1 else None
    arguments = transformers.TrainingArguments(
        run.folder,
        use_cpu=True,
        ddp_backend=backend,
        max_steps=2,
        save_strategy="no",
        optim="sgd",
        learning_rate=0.1,
        max_grad_norm=0,
    )
    trainer = gs.hf.Trainer(model, arguments, train_dataset=loader)
    trainer.get_tp_size = lambda: ranks
    before = trainer.evaluate(loader)["eval_loss"]
    trainer.train()
    run.finish(linear(), [], [], [before, trainer.evaluate(loader)["eval_loss"]])


def with_groups(run):
    """Ranks 0 and 1 share rows, and so do 2 and 3."""
    torch.distributed.init_process_group("gloo")
    group = [torch.distributed.new_group(ranks) for ranks in ([0, 2], [1, 3])][torch.distributed.get_rank() % 2]
    batches = list(TorchLoader(training_loader(run.corpus), group=group))
    for step, batch in enumerate(batches, 1):
        run.note(step, batch["index"], batch["valid"])
    run.finish(linear(), *gs.gather((batch, batch["label"]) for batch in batches), 0)


def with_workers(run, batches):
    """`batches` was pickled outside any process group."""
    torch.distributed.init_process_group("gloo")
    wrapped = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=2, multiprocessing_context="fork")
    for step, batch in enumerate([batch for _ in range(EPOCHS) for batch in wrapped], 1):
        run.note(step, batch["index"], batch["valid"])


def wrapped_wrongly(run):
    def by_accelerate(batches):
        list(accelerate.Accelerator(cpu=True).prepare(torch.utils.data.DataLoader(batches, batch_size=None)))

    def by_transformers(batches):
        arguments = transformers.TrainingArguments(run.folder, use_cpu=True, ddp_backend="gloo")
        transformers.Trainer(linear(), arguments, train_dataset=batches).train()

    for use in (by_transformers, by_accelerate):
        with refused("share them out again"):
            use(TorchLoader(training_loader(run.corpus)))


def as_rank(rank, ranks, port, function, *arguments):
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "GROUP_RANK": 0}
    places |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo", "TORCHELASTIC_RUN_ID": "a"}
    os.environ.update({name: str(value) for name, value in places.items()})
    warnings.simplefilter("ignore")
    function(*arguments)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
