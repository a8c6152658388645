"""What a network is given of an image: its contrast, and the preprocessing of the backbone's own library."""

import json
import shutil
import struct
import zlib
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import ROOT, make_trial
from PIL import Image

import recem
from recem import InputError
from recem.api.workloads import open_store
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.data.images.preprocessing import Preprocessing, open_image
from recem.concept.data.registry import load_dataset
from recem.concept.settings import Backbone, Data, parse
from recem.concept.training.inputs import prepare

PIXELS = {"backbone.name": "pixels", "backbone.image_size": 8, "realigner.kind": "none"}
PIXELS |= {"train.epochs": 40, "train.lr": 0.01, "metrics.representation": "never"}
PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(57, 83, 3), dtype=np.uint8))


def leaves(folder, dtype, plain, spot, side=8, change=lambda values: values):
    """Sixteen images of one shade with a little noise. Every second has a brighter spot."""
    rng = np.random.default_rng(0)
    for row in range(16):
        values = plain + (spot - plain) * rng.uniform(0, 0.05, (side, side))
        values[0, 0] = plain
        values[2:6, 2:6] = spot if row % 2 else values[2:6, 2:6]
        Image.fromarray(change(values).astype(dtype)).save(folder / f"{row}.tif")
    table = pd.DataFrame({"path": [f"{row}.tif" for row in range(16)], "label": ["plain", "spotted"] * 8})
    table = table.assign(spot=[0, 1] * 8, split=np.repeat(["train", "val", "test"], [8, 4, 4]))
    table.to_csv(folder / "leaves.csv", index=False)
    return folder / "leaves.csv"


@pytest.mark.parametrize(
    ("dtype", "plain", "spot", "shades"),
    [
        (np.float32, 0.2, 1.0, [51, 255]),
        (np.float32, 0.001, 0.002, [0, 255]),
        (np.float32, -2.5, 3.0, [0, 255]),
        (np.float32, 40, 200, [40, 200]),
        (np.int32, -850, -250, [0, 255]),
        (np.uint16, 4000, 4095, [0, 255]),
        (np.uint16, 257 * 20, 257 * 240, [20, 240]),
    ],
)
def test_images_of_more_than_8_bits_keep_their_contrast(tmp_path, dtype, plain, spot, shades):
    dataset = load_dataset("table", leaves(tmp_path, dtype, plain, spot), Data())
    spotted, unspotted = (np.asarray(open_image(tmp_path / f"{row}.tif", dataset.intensity)) for row in (1, 0))
    assert [spotted[0, 0, 0], spotted[3, 3, 0]] == shades
    assert unspotted.max() < shades[0] + 14  # the scale is the data set's, and not each image's


@pytest.mark.parametrize(
    ("dtype", "plain", "spot"), [(np.float32, 0, 1), (np.int32, -850, -250), (np.uint16, 4e3, 4095)]
)
def test_an_export_reads_them_as_training_did(tmp_path, dtype, plain, spot):
    file = leaves(tmp_path, dtype, plain, spot, change=lambda values: np.where(values < spot, plain, spot))
    result = recem.train(dataset="table", data=file, set=PIXELS)
    assert result.metrics["test.task_accuracy"] == 1
    assert [found.label for found in result.model.predict(file)] == ["plain", "spotted"] * 8
    image = Image.open(tmp_path / "1.tif")
    forms = [tmp_path / "1.tif", image, np.asarray(image), np.asarray(image)[None]]
    assert len({result.model.predict(form)[0].classes["plain"] for form in forms}) == 1


def test_only_a_new_scale_changes_the_fingerprint(tmp_path):
    def is_as_without_a_scale(*shades, **options):
        dataset = load_dataset("table", leaves(tmp_path, np.uint16, *shades), Data(**options))
        return dataset.fingerprint == recem.Dataset(dataset.concepts, dataset.classes, dataset.splits).fingerprint

    assert is_as_without_a_scale(100, 65535)
    assert not is_as_without_a_scale(100, 4095)
    assert not is_as_without_a_scale(100, 65535, intensity="0..4095")
    with pytest.raises(InputError, match=r"BLACK\.\.WHITE"):
        is_as_without_a_scale(100, 4095, intensity="240..-160")


def test_a_hot_pixel_or_a_gap_takes_no_contrast(tmp_path):
    def spoilt(values):
        values[-1, -2:] = np.nan, 1e6
        return values

    dataset = load_dataset("table", leaves(tmp_path, np.float32, 1000, 2000, 64, spoilt), Data())
    assert dataset.intensity == pytest.approx((1000, 3000), abs=0.1)
    assert np.asarray(open_image(tmp_path / "1.tif", dataset.intensity))[-1, -2:, 0].tolist() == [0, 255]


def test_images_in_other_units_are_refused(tmp_path):
    file = leaves(tmp_path, np.uint16, 0, 4095)
    Image.fromarray(np.eye(8, dtype=np.float32)).save(tmp_path / "3.tif")
    with pytest.raises(InputError, match="whole numbers from 0 to 4095, and others floats from 0 to 1"):
        load_dataset("table", file, Data())


def test_twelve_bit_colours_keep_their_low_bytes():
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(struct.pack(">BHHH", 0, 4080, 1600, 16)))
    png = b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")
    assert open_image(png, (0, 4080)).getpixel((0, 0)) == (255, 100, 1)
    assert open_image(png, (0, 65535)).getpixel((0, 0)) == (15, 6, 0)


def test_no_cache_entry_outlives_its_scale(tmp_path):
    file = leaves(tmp_path, np.uint16, 0, 4095)
    values = {"backbone.name": "cnn", "backbone.image_size": 8}
    windows = [load_dataset("table", file, Data(intensity=window)) for window in ("", "100..200")]
    first, second = (prepare(dataset, parse(values)).scaling["mean"] for dataset in windows)
    assert not np.allclose(first, second)
    first, second = (prepare(dataset, parse(values | {"backbone.finetune": True})).scaling for dataset in windows)
    assert not np.allclose(first["colours_mean"], second["colours_mean"])


def test_arrays_are_read_with_their_channels_first_or_last(tmp_path):
    model = recem.train(dataset="table", data=leaves(tmp_path, np.uint8, 20, 200), set=PIXELS).model
    grey = np.asarray(Image.open(tmp_path / "1.tif"))
    first = np.stack([grey] * 3)
    forms = [tmp_path / "1.tif", first, first[None], grey[..., None], np.stack([grey] * 5)]
    found = [model.predict(form) for form in forms]
    assert list(map(len, found)) == [1, 1, 1, 1, 5]
    assert [one[0].classes["spotted"] for one in found] == pytest.approx([found[0][0].classes["spotted"]] * 5)
    assert (found[0][0].label, found[0][0].outside_training) == ("spotted", [])
    assert model.predict(255 - first)[0].outside_training == ["image"]
    with pytest.raises(InputError, match="trained on 8-bit images"):
        model.predict(Image.fromarray((grey / 255).astype(np.float32)))


def given(picture, **options):
    """The network's input, by preprocessing that has been through an export's JSON."""
    stored = json.dumps(asdict(load_backbone(Backbone(**options), download=False).preprocessing))
    preprocessing = Preprocessing.from_json(json.loads(stored))
    return preprocessing.normalise(preprocessing.crop(picture))


@pytest.mark.parametrize(
    "details",
    [{}, {"crop_pct": 0.8, "interpolation": "bilinear"}, {"crop_mode": "squash"}, {"crop_mode": "border"}],
    ids=str,
)
def test_a_timm_model_gets_what_timm_gives_it(tmp_path, details):
    network = timm.create_model("test_resnet")
    network.pretrained_cfg |= details
    timm.models._hub.save_for_hf(network, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_data_config({"img_size": 32}, model=network))
    options = {"name": str(tmp_path) if details else "test_resnet", "image_size": 32}
    torch.testing.assert_close(given(PHOTO, **options), transform(PHOTO))
    square = PHOTO.resize((32, 32))  # an array that already has the size is cropped too
    torch.testing.assert_close(given(np.asarray(square), **options), transform(square))


def with_processor(folder, name, **options):
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder)
    processor = getattr(transformers, f"{name}ImageProcessor")(**options)
    processor.save_pretrained(folder)
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]


SQUARE = {"height": 32, "width": 32}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": SQUARE}),
        ("ViT", {"size": SQUARE, "do_rescale": False}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": SQUARE, "image_mean": [0.5] * 3}),
        ("ConvNext", {"size": {"shortest_edge": 32}}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "resample": 0}),
    ],
)
def test_a_hugging_face_model_gets_what_its_processor_gives_it(tmp_path, name, options):
    expected = with_processor(tmp_path, name, **options)(PHOTO)
    torch.testing.assert_close(given(PHOTO, name=str(tmp_path), image_size=32), expected, atol=1e-3, rtol=1e-4)


def test_another_size_crops_the_same_share_and_plain_preprocessing_none(tmp_path):
    small = with_processor(tmp_path, "Bit", size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
    with_processor(tmp_path, "Bit", size={"shortest_edge": 40}, crop_size=SQUARE)
    torch.testing.assert_close(given(PHOTO, name=str(tmp_path), image_size=16), small(PHOTO), atol=1e-4, rtol=0)
    frame = np.pad(np.zeros((30, 30, 3), np.uint8), ((1, 1), (1, 1), (0, 0)), constant_values=255)
    for preprocessing, white in (("library", 0), ("plain", 124)):
        seen = given(frame, name=str(tmp_path), image_size=32, preprocessing=preprocessing)
        assert (seen[0] > 0).sum() == white


def test_fine_tuning_and_its_export_see_what_a_frozen_backbone_sees(tmp_path):
    from recem.concept.training.base_stage import _untrained

    expected = with_processor(tmp_path / "net", "MobileViT", size={"shortest_edge": 40}, crop_size=SQUARE)
    file = leaves(tmp_path, np.uint8, 20, 200)
    for row in range(16):
        PHOTO.rotate(row * 10).save(tmp_path / f"{row}.tif")
    values = {"backbone.name": str(tmp_path / "net"), "backbone.image_size": 32, "backbone.finetune": True}
    trial = make_trial(values | {"metrics.heatmaps": 1}, load_dataset("table", file, Data()), final=True)
    base = _untrained("", trial.settings, trial.inputs, trial.context)
    seen = []
    base.finetuning.network.register_forward_pre_hook(lambda _, images: seen.append(images[0][0]))
    val = trial.inputs.splits["val"]
    base.encode(val)
    base.encode(recem.Split(trial.inputs.probes.inputs[:1], [[0]], [0]))
    for image in seen:
        torch.testing.assert_close(image, expected(Image.open(val.inputs[0])))
    assert len(seen) == 2


def test_a_stored_study_keeps_the_preprocessing_that_it_began_with(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/version2-wbcatt.zip", tmp_path)
    study = open_store(tmp_path / "sensitivity-wbcatt").study
    assert study.values({})["backbone.preprocessing"] == study.spelled_out({})["backbone.preprocessing"] == "plain"
