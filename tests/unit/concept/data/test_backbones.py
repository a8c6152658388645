"""Backbones from timm, from Hugging Face and from local files. The models here are tiny, with random weights."""

import json
import os
import shutil

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import BRIEF, digits, train
from safetensors.torch import save_file

import recem
from recem import InputError
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.data.backbones.sources import stored_source
from recem.concept.settings import Backbone

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
TINY |= {"image_size": 32, "patch_size": 8}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def features(images=IMAGES, **options):
    with torch.no_grad():
        return load_backbone(Backbone(image_size=images.shape[-1], **options)).build()(images)


def saved(kind, folder, **changes):
    """A Hugging Face model's folder, and the features that the model itself gives."""
    import transformers as library

    if kind == "dinov2":
        model = library.Dinov2Model(library.Dinov2Config(**TINY | changes)).eval()
        expected = model(IMAGES).pooler_output
    elif kind == "vit":  # a classifier, which has no pooler
        model = library.ViTForImageClassification(library.ViTConfig(**TINY)).eval()
        expected = model.vit(IMAGES).last_hidden_state[:, 0]
    elif kind == "clip":
        text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 8}
        model = library.CLIPModel(library.CLIPConfig(text_config=text, vision_config=TINY)).eval()
        expected = model.vision_model(IMAGES).pooler_output
    else:
        model = library.ResNetModel(library.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1])).eval()
        expected = model(IMAGES).pooler_output.flatten(1)
    model.save_pretrained(folder)
    library.ViTImageProcessor(image_mean=[0.1, 0.2, 0.3]).save_pretrained(folder)
    return expected.detach()


@pytest.mark.parametrize("kind", ["dinov2", "vit", "clip", "resnet"])
def test_a_hugging_face_model_gives_its_own_features_at_any_size(kind, tmp_path):
    expected = saved(kind, tmp_path)
    torch.testing.assert_close(features(name=str(tmp_path)), expected)
    torch.testing.assert_close(features(name=str(tmp_path), weights=str(tmp_path / "model.safetensors")), expected)
    assert features(torch.zeros(2, 3, 48, 48), name=str(tmp_path)).shape == expected.shape
    assert load_backbone(Backbone(name=str(tmp_path))).preprocessing.mean == (0.1, 0.2, 0.3)


@pytest.fixture
def timm_folder(tmp_path):
    """Its architecture needs the arguments in its config.json."""
    arguments = {"depth": 1, "embed_dim": 12, "patch_size": 8, "img_size": 32}
    network = timm.create_model("vit_tiny_patch16_224", num_classes=0, **arguments).eval()
    timm.models._hub.save_for_hf(network, tmp_path / "timm", model_args=arguments, safe_serialization=True)
    return tmp_path / "timm", network


def test_a_timm_repository_by_its_hub_name(timm_folder, monkeypatch):
    folder, network = timm_folder
    asked = []

    def download(repo_id, filename, **options):
        asked.append((repo_id, options.get("revision")))
        return str(folder / filename)

    for module in (huggingface_hub, timm.models._hub):
        monkeypatch.setattr(module, "hf_hub_download", download)
    for name in ("hf-hub:someone/tiny@v2", "someone/tiny@v2", str(folder)):
        torch.testing.assert_close(features(name=name), network(IMAGES))
    assert set(asked) == {("someone/tiny", "v2")}


def test_a_transformers_local_weights_are_resampled_for_another_size(tmp_path):
    network = timm.create_model("test_vit")
    save_file(network.state_dict(), file := tmp_path / "vit.safetensors")
    by_timm = timm.create_model("test_vit", True, pretrained_cfg_overlay={"file": file}, img_size=32, num_classes=0)
    torch.testing.assert_close(features(name="test_vit", weights=str(file)), by_timm.eval()(IMAGES))


def test_a_file_that_does_not_fit_is_refused_with_the_cause(tmp_path):
    own = timm.create_model("test_resnet").state_dict()
    files = {
        "plain weights": {"trap": os.mkdir},
        r"lacks \d+ tensors": {"other": torch.ones(1)},
        r"bn1.bias has the shape \(3,\), where the backbone's has \(32,\)": own | {"bn1.bias": torch.ones(3)},
        "a deeper network.*layer1.7.conv1.weight": own | {"layer1.7.conv1.weight": torch.ones(1)},
    }
    for message, weights in files.items():
        torch.save(weights, tmp_path / "weights.pt")
        with pytest.raises(InputError, match=message):
            features(name="test_resnet", weights=str(tmp_path / "weights.pt"))

    saved("dinov2", tmp_path / "own")
    others = {"lacks": {"num_hidden_layers": 1}, "deeper": {"num_hidden_layers": 3}, "shape": {"hidden_size": 8}}
    for message, changes in others.items():
        saved("dinov2", tmp_path / "other", **changes)
        with pytest.raises(InputError, match=f"does not fit.*{message}"):
            features(name=str(tmp_path / "own"), weights=str(tmp_path / "other/model.safetensors"))


def test_a_size_or_a_model_that_cannot_be_used_is_refused_with_the_cause(tmp_path):
    saved("dinov2", tmp_path, patch_size=16)
    save_file(timm.create_model("test_vit").state_dict(), file := tmp_path / "vit.safetensors")
    for options in ({"name": str(tmp_path)}, {"name": "test_vit", "weights": str(file)}):
        with pytest.raises(InputError, match=r"cannot take images of 8 pixels.*backbone\.image_size"):
            features(torch.zeros(1, 3, 8, 8), **options)
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match="no image encoder"):
        features(name=str(tmp_path))


def test_no_code_of_a_repository_or_of_a_stored_model_runs(tmp_path):
    expected = saved("dinov2", tmp_path)
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"auto_map": {"AutoModel": "trap.Model"}, "_attn_implementation_internal": str(tmp_path)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.testing.assert_close(features(name=str(tmp_path)), expected)
    assert not (tmp_path / "sprung").exists()
    for architecture in (None, {"timm": f"local-dir:{tmp_path}", "arguments": {}, "takes_size": False}):
        with pytest.raises(InputError, match="Unknown backbone"):
            stored_source(f"local-dir:{tmp_path}", architecture)


def test_the_last_layer_of_a_hugging_face_model_is_trained_alone(tmp_path):
    from recem.concept.training.checkpoints import TensorFile

    saved("dinov2", tmp_path)
    options = {"name": str(tmp_path), "image_size": 16}
    values = {f"backbone.{key}": value for key, value in options.items()} | {"backbone.blocks": 1}
    after = TensorFile.unpack(train(values | {"train.engine": "torch"}, final=True).model, "").parts["backbone"]
    before = load_backbone(Backbone(**options)).weights
    moved = [name for name in before if not torch.equal(before[name], after[name])]
    assert any(".1." in name for name in moved)
    assert all(".1." in name or "layernorm" in name for name in moved)


def test_backbones_are_compared_and_an_export_needs_none_of_their_files(timm_folder, tmp_path, cli):
    saved("dinov2", tmp_path / "dino")
    folders = {"timm": timm_folder[0], "dino": tmp_path / "dino"}
    study = recem.Study(
        "backbones",
        fixed=BRIEF | {"data.samples": 96, "realigner.kind": "none"},
        compare={label: {"backbone.name": str(folder)} for label, folder in folders.items()},
        seeds=1,
    )
    results = study.run(out=tmp_path / "out", address="none")
    assert results.summary["provenance"]["data"]["backbones"].keys() == set(map(str, folders.values()))
    assert "with frozen backbones" in (tmp_path / "out/report/report.md").read_text()
    for label in folders:
        assert cli("export", tmp_path / "out", "--to", tmp_path / f"{label}-model", "--configuration", label)[0] == 0

    saved("dinov2", tmp_path / "dino")
    with pytest.raises(InputError, match=r"The weights of .*dino have changed"):
        study.run(out=tmp_path / "out", address="none", seeds=2)

    test = digits(96).splits["test"]
    samples = pd.read_parquet(tmp_path / "out/samples").query("split == 'test' and sample < 120")
    for label, folder in folders.items():
        shutil.rmtree(folder)
        model = recem.load(tmp_path / f"{label}-model")
        right = [
            found.label == model.classes[true]
            for found, true in zip(model.predict(test.inputs), test.labels, strict=True)
        ]
        assert right == samples[samples["trial_id"] == model.scores["trial_id"]]["task_accuracy"].tolist()


def test_backbones_can_be_searched(timm_folder, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    study = recem.Study(
        "search",
        fixed=BRIEF | {"data.samples": 96, "realigner.kind": "none"},
        space={"train.lr": recem.Log(0.001, 0.01)},
    )
    counts = {"explore": 4, "optimize": 0, "confirm": 0, "seeds": 1}
    trials = study.run(out="out", address="none", vary=["backbone.name=cnn,../timm"], **counts).trials
    assert trials.groupby("backbone.name")["val.task_accuracy"].count().to_dict() == {"cnn": 2, "../timm": 2}
    assert np.isfinite(trials["val.task_accuracy"]).all()
