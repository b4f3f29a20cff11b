"""Loops that a library runs."""

import lightning
import pytest
import torch
import transformers
from torch import distributed

from tests.frameworks.with_torch.common import loader, network, of_kind, outline, profiled, train, trainable

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def language_model():
    sizes = {"vocab_size": 16, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def test_hugging_faces_trainer(language_model, tmp_path):
    rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(4))] * 12
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=6,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        eval_strategy="epoch",
        save_strategy="no",
        report_to=[],
        use_cpu=True,
    )
    trainer = transformers.Trainer(language_model, arguments, train_dataset=rows, eval_dataset=rows)
    profile = profiled(trainer.train)
    found = [one.replace("D", "") for one in outline(profile)]
    assert found == [*["train FBFBO"] * 3, *["eval F"] * 2] * 2
    assert "transformer.h.0.attn.c_attn" in set(of_kind(profile, "module")["name"])


def test_generation_has_a_step_for_each_token(language_model):
    prompt, count = torch.ones(1, 3, dtype=torch.long), {"min_new_tokens": 5, "max_new_tokens": 5}
    profile = profiled(lambda: [language_model.eval().generate(prompt, **count) for _ in range(2)])
    assert outline(profile) == ["generate F"] * 10


def test_lightning():
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch):
            return self.net(batch[0]).sum()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, accumulate_grad_batches=2, **quiet)
    profile = profiled(trainer.fit, Model(), loader(6), loader(2))
    found = [one.replace("D", "") for one in outline(profile)]
    assert found == ["eval F"] * 2 + [*["train FOBOFB"] * 3, *["eval F"] * 2] * 2
    assert "net.0" in set(of_kind(profile, "module")["name"])


def test_each_step_of_distributed_training_has_its_collectives(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        model, optimizer = trainable()
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        profile = profiled(lambda: (train(parallel, optimizer, 12), distributed.barrier()))
    finally:
        distributed.destroy_process_group()
    collectives = of_kind(profile, "collective")
    reduced, backward = (
        collectives.query("name == 'gloo:all_reduce'"),
        profile.spans.query("name == 'backward'"),
    )
    assert outline(profile) == ["train OFBO"] * 12
    assert (backward["start_ns"].searchsorted(reduced["start_ns"]) - 1).tolist() == list(range(12))
