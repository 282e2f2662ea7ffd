"""`grainspeech.hf` in one process, against models that are given one example at a time, as transformers collates it."""

import itertools
import json

import numpy as np
import pytest
import torch
import transformers
from speech_models import wav2vec2, weights_of, whisper

import grainspeech as gs
from grainspeech.features import WhisperLogMel
from grainspeech.hf import Seq2SeqTrainer, Trainer
from grainspeech.torch import TorchLoader
from helpers import noise, refused, written

SIGNALS = [noise(4000 + 2300 * i, i) / np.float32(32768) for i in range(11)]
TEXTS = ["abcab"[i % 3 :][: 1 + i % 4] for i in range(11)]
STANDARDIZED = gs.Audio(transforms=[gs.transforms.Standardize()])


@pytest.fixture
def speech(here):
    return written(
        {"audio": signal, "sample_rate": 16000, "text": text, "label": i % 3, "score": i / 7}
        for i, (signal, text) in enumerate(zip(SIGNALS, TEXTS, strict=True))
    )


def arguments(kind=transformers.TrainingArguments, **options):
    plain = {"optim": "sgd", "learning_rate": 0.05, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    return kind("run", use_cpu=True, disable_tqdm=True, **plain | {"save_strategy": "no"} | options)


def ids_of(i):
    return ["abc".index(letter) + 1 for letter in TEXTS[i]]


def as_waveform(labels):
    extract = transformers.Wav2Vec2FeatureExtractor()
    return lambda i: {
        **extract(SIGNALS[i], sampling_rate=16000, return_tensors="pt"),
        "labels": torch.tensor([labels(i)]),
    }


def as_log_mel(i):
    extract = transformers.WhisperFeatureExtractor(chunk_length=2)
    return {**extract(SIGNALS[i], sampling_rate=16000, return_tensors="pt"), "labels": torch.tensor([ids_of(i)])}


LOG_MEL = [gs.Features(WhisperLogMel(seconds=2)), gs.Tokens()]
# A model, its fields, an example's inputs, and its weight in a mean (None for a sum).
TASKS = {
    "ctc mean": (
        lambda: wav2vec2("CTC", vocab_size=4, ctc_loss_reduction="mean"),
        [STANDARDIZED, gs.Tokens()],
        as_waveform(ids_of),
        lambda i: 1,
    ),
    "ctc sum": (lambda: wav2vec2("CTC", vocab_size=4), [STANDARDIZED, gs.Tokens()], as_waveform(ids_of), None),
    "classes": (
        lambda: wav2vec2("SequenceClassification", num_labels=3),
        [STANDARDIZED, gs.Label()],
        as_waveform(lambda i: i % 3),
        lambda i: 1,
    ),
    "whisper": (whisper, LOG_MEL, as_log_mel, lambda i: len(TEXTS[i])),
}


@pytest.mark.parametrize("task", TASKS)
def test_an_update_is_that_of_its_valid_rows_in_one_batch(speech, task):
    make, fields, inputs_of, weight_of = TASKS[task]

    def loss_of(model, rows):
        losses = torch.stack([model(**inputs_of(i)).loss for i in rows])
        weights = torch.tensor([weight_of(i) if weight_of else 1 for i in rows])
        return (losses * weights).sum() / (weights.sum() if weight_of else 1)

    loader, expected, rate = gs.Loader(speech, gs.Fixed(4), fields, epochs=2), make(), 0.05 if weight_of else 1e-4
    optimizer = torch.optim.SGD(expected.parameters(), rate)
    steps = [batch["index"][batch["valid"]].tolist() for batch in loader]
    for rows in (steps[0] + steps[1], steps[2], steps[3] + steps[4], steps[5]):
        optimizer.zero_grad()
        loss_of(expected, rows).backward()
        optimizer.step()
    options = arguments(num_train_epochs=2, gradient_accumulation_steps=2, learning_rate=rate)
    trainer = Trainer(make(), options, train_dataset=loader, eval_dataset={"same": loader})
    trainer.train()
    moved = weights_of(expected) - weights_of(make())
    assert np.abs(weights_of(trainer.model) - weights_of(expected)).max() < 2e-3 * np.abs(moved).max()
    mean = loss_of(expected, range(11)).item() / (1 if weight_of else 11)
    assert trainer.evaluate()["eval_same_loss"] == pytest.approx(mean, rel=1e-3)


def test_a_subclass_s_loss_is_weighted_too(speech):
    class Doubling(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return 2 * model(**inputs).loss

    def summed(outputs, labels, num_items_in_batch):
        return 2 * torch.nn.functional.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch

    make, fields, *_ = TASKS["classes"]
    loader = gs.Loader(speech, gs.Fixed(8), fields)
    halved = arguments(max_steps=1, gradient_accumulation_steps=2, learning_rate=0.025)
    trainers = [
        Trainer(make(), arguments(max_steps=1), train_dataset=gs.Loader(speech, gs.Fixed(11), fields)),
        Doubling(make(), halved, train_dataset=loader),
        Trainer(make(), halved, train_dataset=loader, compute_loss_func=summed),
    ]
    for trainer in trainers:
        trainer.train()
        np.testing.assert_allclose(weights_of(trainer.model), weights_of(trainers[0].model), atol=1e-6)


def test_predictions_come_once_each_in_corpus_order_without_padding_frames(speech):
    make, fields, inputs_of, _ = TASKS["ctc mean"]
    trainer = Trainer(make(), arguments(), compute_metrics=lambda result: {"count": len(result.predictions)})
    output = trainer.predict(gs.Loader(speech, gs.Buckets(4, shapes=3), fields))
    assert output.metrics["test_count"] == 11
    for i, (logits, labels) in enumerate(zip(output.predictions, output.label_ids, strict=True)):
        alone = trainer.model(**inputs_of(i)).logits[0].detach()
        np.testing.assert_allclose(logits[: len(alone)], alone, atol=1e-5)
        assert (logits[len(alone) :] == -100).all() and labels[labels != -100].tolist() == ids_of(i)


@pytest.mark.filterwarnings("ignore")
def test_generated_ids_are_each_example_s_own(speech):
    options = arguments(transformers.Seq2SeqTrainingArguments, predict_with_generate=True, generation_max_length=4)
    model = whisper(init_std=1.0)
    predictions = Seq2SeqTrainer(model, options).predict(gs.Loader(speech, gs.Fixed(4), LOG_MEL)).predictions
    alone = [model.generate(as_log_mel(i)["input_features"], max_length=4)[0].tolist() for i in range(11)]
    assert [row[: len(ids)].tolist() for row, ids in zip(predictions, alone, strict=True)] == alone


def test_a_checkpoint_of_other_data_is_refused_unless_that_is_meant(speech):
    make, fields, *_ = TASKS["classes"]
    options = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    Trainer(make(), arguments(**options), train_dataset=gs.Loader(speech, gs.Fixed(4), fields)).train()
    other = gs.Loader(speech, gs.Fixed(3), fields, start_step=5, epochs=None)
    with refused("batching was", "ignore_data_skip"):
        Trainer(make(), arguments(**options), train_dataset=other).train("run/checkpoint-2")
    Trainer(make(), arguments(**options, ignore_data_skip=True), train_dataset=other).train("run/checkpoint-2")
    with open("run/checkpoint-4/trainer_state.json") as file:
        assert json.load(file)["stateful_callbacks"]["GrainspeechState"]["loader"]["step"] == 7


@pytest.mark.parametrize(
    ("fields", "batching", "cause"),
    [
        ([gs.Tokens()], gs.Fixed(4), "input_values.*an Audio"),
        ([gs.Audio(), gs.Tokens(), gs.Label()], gs.Fixed(4), "name='labels'"),
        ([gs.Audio(), gs.Tokens()], gs.Packed(4, 2), "not Packed"),
        ([gs.Audio(), gs.Tokens()], gs.Fixed(4, drop_last=True), "every example once"),
    ],
)
def test_what_a_model_cannot_take_is_refused(speech, fields, batching, cause):
    with refused(cause):
        Trainer(wav2vec2("CTC"), arguments()).evaluate(gs.Loader(speech, batching, fields))


def test_other_datasets_still_work(speech):
    make, _, inputs_of, _ = TASKS["classes"]
    examples = [{key: values[0] for key, values in inputs_of(0).items()}] * 3
    trainer = Trainer(make(), arguments(max_steps=1), train_dataset=examples, eval_dataset=examples)
    assert trainer.train().global_step == 1 and trainer.predict(examples).predictions.shape == (3, 3)


def test_a_torch_loader_in_the_plain_trainer_is_told_that_it_cannot_resume(speech):
    def renamed(batch):
        return {"input_values": batch["audio"], "labels": batch["label"].astype(np.int64)}

    def train(wrap, resume=None):
        class Plain(transformers.Trainer):
            def get_train_dataloader(self):
                return wrap(TorchLoader(gs.Loader(speech, gs.Fixed(4), [gs.Audio(), gs.Label()]).map(renamed)))

        Plain(TASKS["classes"][0](), arguments(max_steps=2, save_strategy="steps", save_steps=1)).train(resume)

    with pytest.warns(UserWarning, match="resumes in epoch 0.*grainspeech.hf.Trainer"):
        train(lambda batches: torch.utils.data.DataLoader(batches, batch_size=None))
    with refused("resumes from its state", "grainspeech.hf.Trainer"):
        train(lambda batches: batches, "run/checkpoint-1")


def test_on_one_process_a_prepared_dataloader_gets_a_warning(speech):
    import accelerate

    wrapped = torch.utils.data.DataLoader(TorchLoader(gs.Loader(speech, gs.Fixed(4))), batch_size=None)
    with pytest.warns(UserWarning, match="register_for_checkpointing"):
        list(itertools.islice(accelerate.Accelerator(cpu=True).prepare(wrapped), 1))


def test_audio_at_another_rate_than_the_model_s_is_refused(speech):
    trainer = Trainer(wav2vec2("CTC"), arguments(), processing_class=transformers.Wav2Vec2FeatureExtractor())
    with refused("8000 Hz", "16000"):
        trainer.evaluate(gs.Loader(speech, gs.Fixed(4), [gs.Audio(sample_rate=8000), gs.Tokens()]))
    with refused("int16 would clip"):
        gs.Audio(dtype="int16", transforms=STANDARDIZED.transforms)


def test_predictions_follow_a_function_that_reorders_or_drops_rows(speech):
    trainer = Trainer(wav2vec2("SequenceClassification", num_labels=3), arguments())
    loader = gs.Loader(speech, gs.Fixed(8), [gs.Audio(), gs.Label()])
    backwards = loader.map(lambda batch: {key: values[::-1].copy() for key, values in batch.items()})
    assert trainer.predict(backwards).label_ids.tolist() == [i % 3 for i in range(11)]
    with pytest.warns(UserWarning, match=r"lack 3 examples: \[2, 5, 8\]"):
        found = trainer.predict(loader.map(lambda batch: batch | {"valid": batch["valid"] & (batch["label"] < 2)}))
    assert found.label_ids.tolist() == [0, 1] * 4


def test_wav2vec2_s_pretraining_loss_is_the_sum_of_the_examples_alone(speech):
    def make():
        sizes = {"codevector_dim": 8, "proj_codevector_dim": 8, "num_codevectors_per_group": 4}
        model = wav2vec2("PreTraining", diversity_loss_weight=0.0, **sizes)
        model.quantizer.eval().train = lambda mode: None  # it would draw at random
        return model

    fields = [gs.Audio(), gs.targets.SpanMask(size=340, hop=320, negatives=3)]
    loader, model = gs.Loader(speech[3:8].crop(0.5), gs.Fixed(3), fields), make()
    rows = [(batch, row) for batch in TorchLoader(loader) for row in batch["valid"].nonzero()]
    expected = sum(
        model(
            batch["audio"][row],
            mask_time_indices=batch["mask_time_indices"][row],
            sampled_negative_indices=batch["mask_time_indices_negatives"][row].long(),
        ).loss.item()
        for batch, row in rows
    )
    trainer = Trainer(make(), arguments(max_steps=1, gradient_accumulation_steps=2), train_dataset=loader)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)
