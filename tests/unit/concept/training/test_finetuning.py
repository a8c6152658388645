"""The image cache, augmentation on the device, and training some blocks at their own rate."""

import gc
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import BRIEF, digits, make_trial, sets, table, train, zero_half
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import v2

import recem
from recem.cache.disk import OptionalCache
from recem.concept.data.backbones.loading import last_frozen_module, load_backbone
from recem.concept.data.images import preprocessing
from recem.concept.data.images.pixels import Pixels
from recem.concept.data.images.row_files import RowFiles
from recem.concept.training.augmentation import DRAWS, augment
from recem.concept.training.blocks import find_cut
from recem.concept.training.checkpoints import TensorFile
from recem.concept.training.configuration import active, resolve
from recem.concept.training.engines import Optimization, TorchEngine
from recem.concept.training.feeds import Feed
from recem.errors import InputError

FINETUNED = {"backbone.finetune": True, "backbone.augment": True, "train.engine": "torch"}
FINETUNED |= {"model.kind": "cem", "realigner.kind": "none"}
LAST_BLOCK = FINETUNED | {"backbone.blocks": 1, "backbone.augment": False}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/images"


@pytest.fixture
def on_disk(tmp_path):
    """The digits as files of 40 by 30 pixels."""
    (tmp_path / "files").mkdir()
    splits = {}
    for name, split in digits(96).splits.items():
        files = [tmp_path / f"files/{name}{row}.png" for row in range(48)]
        for file, pixels in zip(files, split.inputs, strict=False):
            Image.fromarray(pixels).resize((40, 30)).save(file)
        splits[name] = replace(split.take(np.arange(48)), inputs=files)
    return replace(digits(96), splits=splits)


def losses(outcome):
    return table(outcome, "epochs")[["loss_total", "monitor"]].to_numpy()


def test_each_image_is_decoded_once_and_then_not_needed(on_disk, tmp_path, monkeypatch):
    opened = []
    real = preprocessing.Image.open
    monkeypatch.setattr(preprocessing.Image, "open", lambda file: opened.append(file.name) or real(file))
    first = train(FINETUNED, on_disk, final=True)
    assert (opened.count("val0.png"), opened.count("train0.png")) == (1, 2)  # as it is scored, and whole
    shutil.rmtree(tmp_path / "files")
    assert train(FINETUNED, on_disk, final=True).metrics == first.metrics


@pytest.mark.parametrize("values", [FINETUNED, LAST_BLOCK], ids=["augmented", "last block"])
def test_the_state_of_the_cache_changes_no_result(values, on_disk, cache, monkeypatch, capsys):
    cold = losses(train(values, on_disk))
    assert (losses(train(values, on_disk)) == cold).all()
    for file in cache.glob("[!.]*"):
        zero_half(file)
    assert (losses(train(values, on_disk)) == cold).all()

    shutil.rmtree(cache)
    monkeypatch.setenv("RECEM_IMAGES_GB", "0.0001")
    assert losses(train(values, on_disk)) == pytest.approx(cold, rel=1e-4)
    assert not cache.exists()

    monkeypatch.delenv("RECEM_IMAGES_GB")
    cache.write_text("not a folder")
    assert losses(train(values, on_disk)) == pytest.approx(cold, rel=1e-4)
    assert capsys.readouterr().err.count("images cannot be written") == 1


@pytest.mark.parametrize("values", [FINETUNED, LAST_BLOCK], ids=["augmented", "last block"])
def test_a_trial_lets_go_of_its_images_without_the_garbage_collector(values, monkeypatch):
    """On a GPU they would take the next trial's memory."""
    feeds = weakref.WeakSet()
    stream = Feed.stream
    monkeypatch.setattr(Feed, "stream", lambda feed, batches: feeds.add(feed) or stream(feed, batches))
    gc.disable()
    try:
        train(values, digits(96))
        assert not feeds
    finally:
        gc.enable()


def test_a_node_copies_the_drivers_file_and_decodes_its_own_images_if_that_is_damaged(on_disk, cache, tmp_path):
    split = on_disk.splits["val"]
    pixels = Pixels(split.inputs, split.digests, 16, "standard")
    expected = pixels.cached(RowFiles(), 1).copy()

    def on_node(name, pictures):
        files = RowFiles(OptionalCache(tmp_path / name), lambda key: [(cache / key).read_bytes()])
        return replace(pixels, pictures=pictures).cached(files, 1)

    gone = [tmp_path / "gone.png"] * len(split)
    assert (on_node("first", gone) == expected).all()
    zero_half(cache / pixels.key)
    assert (on_node("second", split.inputs) == expected).all()
    with pytest.raises(FileNotFoundError, match=r"gone\.png"):
        on_node("third", gone)


def boxes(aspect, transform, count):
    """Left, top, width and height as shares of the picture, and whether it is flipped, read from augmented ramps."""
    ramp = (torch.arange(64) + 0.5) / 64
    picture = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.zeros(64, 64)])
    draws = torch.rand(count, DRAWS)
    draws[:, -2:] = 0.5  # the colours stay
    crops = augment(picture.expand(count, -1, -1, -1), torch.full((count,), aspect), draws, 2, transform)
    across, down = crops[:, 0, 0], crops[:, 1, :, 0]
    width, height = 2 * across.diff()[:, 0], 2 * down.diff()[:, 0]
    found = [across.mean(1) - width.abs() / 2, down.mean(1) - height / 2, width.abs(), height]
    return torch.stack(found), width < 0


@pytest.mark.parametrize(("transform", "least"), [("standard", 0.7), ("paper", 0.08)])
@pytest.mark.parametrize("aspect", [1.0, 1.5, 0.4])
def test_crops_are_drawn_as_torchvision_draws_them(transform, least, aspect):
    torch.manual_seed(0)
    ours, flipped = boxes(aspect, transform, 1500)
    wide, high = round(6000 * aspect), 6000
    crop = v2.RandomResizedCrop(2, scale=(least, 1.0))
    drawn = [crop.make_params([torch.empty(1).expand(3, high, wide)]) for _ in range(1500)]
    theirs = np.array([[d["left"] / wide, d["top"] / high, d["width"] / wide, d["height"] / high] for d in drawn]).T
    for own, other in zip(ours.double().numpy(), theirs, strict=True):
        assert ks_2samp((own + 1e-3).round(2), (other + 1e-3).round(2)).statistic < 0.07
    assert flipped.float().mean() == pytest.approx(0.5, abs=0.05)


def test_the_papers_colour_changes():
    draws = torch.full((1, DRAWS), 0.5)
    draws[0, -2:] = torch.tensor([1.0, 0.0])  # brightest, and half the saturation
    colour = torch.tensor([0.9, 0.4, 0.2]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    found = augment(colour, torch.ones(1), draws, 2, "paper")[0, :, 0, 0]
    # Times 287/255 is (1, 0.4502, 0.2251) after clipping, whose grey is 0.5888.
    assert found.tolist() == pytest.approx([0.7944, 0.5195, 0.4070], abs=1e-3)


def changed_layers(values):
    outcome = train(values, digits(96), final=True)
    before = load_backbone(resolve(values, digits(96).defaults).backbone).weights
    after = TensorFile.unpack(outcome.model).parts["backbone"]
    return {int(name.partition(".")[0]) for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize(
    ("values", "layers"),
    [
        ({}, {6, 7}),
        ({"backbone.augment": True, "train.accumulation": 2}, {6, 7}),
        ({"backbone.blocks": 2, "train.engine": "deepspeed", "train.zero": 3}, {3, 4, 6, 7}),
        ({"backbone.blocks": 3}, {0, 1, 3, 4, 6, 7}),
    ],
)
def test_only_the_last_blocks_change_with_their_statistics(values, layers):
    assert changed_layers(LAST_BLOCK | values) == layers


def test_the_frozen_blocks_see_each_image_once_over_all_trials():
    seen = []

    def count(module, inputs):
        if getattr(module, "in_channels", None) == 3 and len(inputs[0]) > 2:
            seen.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        for seed in (0, 1):
            train(LAST_BLOCK, digits(96), seed)
    assert sum(seen) == 96 + 120


@pytest.mark.parametrize(
    ("name", "first_trained"),
    [
        ("resnet10t", "layer4"),
        ("test_vit", "blocks.5"),
        ("test_convnext", "stages.3"),
        ("test_efficientnet", "blocks.4"),
    ],
)
def test_the_last_block_of_a_timm_model_runs_from_the_cut(name, first_trained):
    network = timm.create_model(name, num_classes=0, **({"img_size": 32} if "vit" in name else {})).eval()
    cut = find_cut(network, last_frozen_module(network, name, 1), 32)
    assert (cut.trained[0], cut.shape is not None) == (first_trained, True)
    cut.freeze(network)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    pictures = torch.randn(3, 3, 32, 32)
    stored = torch.frombuffer(bytearray(cut.pack(cut.before(network, pictures))), dtype=torch.uint8)
    whole, rest = network(pictures), cut.after(network, cut.unpack(stored.view(3, cut.row_bytes)))
    weights = torch.randn_like(whole)
    torch.testing.assert_close(*(torch.autograd.grad((out * weights).sum(), trained) for out in (whole, rest)))


def test_a_skip_connection_over_the_cut_is_not_cached():
    class Skipping(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 1)

        def forward(self, pictures):
            return (self.last(self.first(pictures)) + pictures).flatten(1)

    cut = find_cut(Skipping(), "first", 4)
    assert (cut.trained, cut.shape) == (("last",), None)


def test_blocks_imply_fine_tuning_unless_it_is_switched_off():
    assert resolve({"backbone.blocks": "1"}).backbone.finetune
    assert not resolve({"backbone.blocks": 0}).backbone.finetune
    frozen = resolve({"backbone.blocks": 1, "backbone.finetune": False})
    assert not {"backbone.blocks", "backbone.lr"} & set(active(frozen))


def test_too_many_blocks_are_refused_before_training(cli, tmp_path):
    code, _, error = cli("train", "--out", tmp_path / "out", *sets(BRIEF | {"data.samples": 96, "backbone.blocks": 4}))
    assert (code, "more than the 3 blocks that cnn has" in error) == (2, True)
    with pytest.raises(InputError, match="5 blocks"):
        last_frozen_module(timm.create_model("resnet10t"), "resnet10t", 6)


def test_the_backbones_rate_decays_with_the_others():
    class Two(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.model = (torch.nn.ParameterList([torch.zeros(1)]) for _ in range(2))

        def forward(self):
            return {"total": -(self.backbone[0] + self.model[0]).sum()}

    module = Two()
    engine = TorchEngine(module, Optimization("sgd", 1.0, 0.0, backbone_lr=0.2), make_trial().dist)
    engine.step()
    engine.set_rate(0.1)
    engine.step()
    assert [parameter.item() for parameter in module.parameters()] == pytest.approx([0.22, 1.1])


@pytest.mark.parametrize("zero", [0, 2, 3])
def test_deepspeed_gives_the_backbone_its_own_rate(zero):
    values = FINETUNED | {"train.optimizer": "sgd", "train.lr": 0.01, "train.zero": zero}
    plain = losses(train(values | {"backbone.lr": 0.001}, digits(96)))
    sharded = losses(train(values | {"backbone.lr": 0.001, "train.engine": "deepspeed"}, digits(96)))
    assert sharded == pytest.approx(plain, rel=1e-4)
    assert losses(train(values, digits(96))) != pytest.approx(plain, rel=1e-3)


def test_blocks_and_the_rate_can_be_searched(tmp_path):
    space = {"backbone.blocks": recem.Choice(0, 1), "backbone.lr": recem.Log(1e-4, 1e-2)}
    fixed = BRIEF | {"data.samples": 96, "backbone.name": "cnn", "train.engine": "torch", "realigner.kind": "none"}
    study = recem.Study("depth", space=space, fixed=fixed)
    trials = study.run(out=tmp_path / "out", address="none", explore=4, seeds=1, optimize=0, confirm=0).trials
    assert set(trials["status"]) == {"complete"}
    assert set(trials["backbone.blocks"]) == {0, 1}
    assert (trials["backbone.finetune"] == (trials["backbone.blocks"] == 1)).all()
    assert (trials["backbone.lr"].notna() == trials["backbone.finetune"]).all()
    assert "frozen or fine-tuned" in (tmp_path / "out/report/report.md").read_text()
