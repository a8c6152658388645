"""Two real DeepSpeed ranks that train one trial, without Ray."""

import json
import os
from dataclasses import replace
from functools import wraps
from unittest.mock import patch

import pytest
import torch
from helpers import digits, make_trial, table
from timm.layers import DropPath
from torch import distributed, multiprocessing

from recem.concept.data.backbones.loading import Backbone
from recem.concept.training.distributed import DistContext
from recem.runtime.devices import CPU, join_group

# The batches have 25 and 24 samples, so one rank has a sample more than the other.
VALUES = {"backbone.finetune": True, "train.batch_size": 25, "train.epochs": 3, "train.checkpoint_seconds": 0}
VALUES |= {"model.kind": "cem", "model.randint": 0.5, "realigner.kind": "none"}
CASES = {"plain": {}, "sharded, in parts": {"train.zero": 2, "train.accumulation": 2}}


def trial_of(values, folder, rank):
    splits = {name: split.take(range(49)) for name, split in digits(96).splits.items()}
    trial = make_trial(VALUES | values, replace(digits(96), splits=splits), folder=folder)
    return replace(trial, dist=DistContext(CPU, rank=rank, size=2))


def as_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    join_group(distributed.FileStore(str(folder / "store"), 2), "cpu", rank, 2)
    build, unpickle = Backbone.build, torch.storage._load_from_bytes
    draws, received = [], []

    def note_draw(layer, *_):
        if layer.training:  # masks of so few samples may agree by chance
            draws.append(float(torch.rand(())))

    def with_stochastic_depth(backbone):
        network = build(backbone).append(DropPath(0.5))
        network[-1].register_forward_hook(note_draw)
        return network.eval()

    @wraps(unpickle)
    def counted(content):
        received.append(len(content))
        return unpickle(content)

    results = {}
    with (
        patch.object(Backbone, "build", with_stochastic_depth),
        patch.object(torch.storage, "_load_from_bytes", counted),
    ):
        for name, values in CASES.items():
            draws.clear(), received.clear()
            whole = trial_of(values, folder / name / "whole", rank).run()
            results[name] = {"losses": losses(whole), "draws": draws[:2], "tensor_bytes": sum(received)}
            steps = trial_of(values, folder / name / "resumed", rank).steps()
            next(steps)
            steps.close()
            resumed = trial_of(values, folder / name / "resumed", rank).run()
            results[name] |= {"resumed": losses(resumed), "resumed_epochs": resumed.facts["resumed_epochs"]}
    (folder / f"{rank}.json").write_text(json.dumps(results))


def losses(outcome):
    assert outcome.status == "complete", outcome.error
    return table(outcome, "epochs")[["loss_task", "monitor"]].to_numpy().tolist()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    multiprocessing.spawn(as_rank, (folder,), nprocs=2)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_stochastic_depth_leaves_the_ranks_with_one_shared_loss(ranks, case):
    first, second = (rank[case] for rank in ranks)
    assert first["losses"] == second["losses"]
    assert len({*first["draws"], *second["draws"]}) == 4  # of two ranks, and two passes each


@pytest.mark.parametrize("case", CASES)
def test_the_ranks_resume_to_the_same_result(ranks, case):
    for rank in ranks:
        assert rank[case]["resumed_epochs"] == 1
        assert rank[case]["resumed"] == rank[case]["losses"]


def test_a_checkpoint_sends_shards_only_to_the_first_rank(ranks):
    assert ranks[0]["sharded, in parts"]["tensor_bytes"] > 100_000
    assert ranks[1]["sharded, in parts"]["tensor_bytes"] == 0
