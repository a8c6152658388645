"""The published data sets: on real copies where there are some, else on small trees in their formats."""

import io
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import picture
from PIL import Image
from safetensors.torch import save_file

from recem import InputError
from recem.concept.data.backbones.loading import load_backbone
from recem.concept.data.images import features
from recem.concept.data.images.preprocessing import open_image
from recem.concept.data.published import cub, digits
from recem.concept.data.published.pickles import load_plain
from recem.concept.data.registry import load_dataset
from recem.concept.settings import Backbone, Data


def counts(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def test_digits_has_cubs_character():
    dataset = load_dataset("digits", None, Data())
    train, test = dataset.splits["train"], dataset.splits["test"]
    assert (len(dataset.classes), len(dataset.concepts), len(dataset.concepts.groups)) == (24, 32, 8)
    assert len(np.unique(train.concepts, axis=0)) == 24
    assert np.abs(np.corrcoef(train.concepts.T) - np.eye(32)).max() > 0.7
    assert not dataset.warnings
    assert sorted(np.concatenate(list(digits.glyph_pools(1797, 0).values()))) == list(range(1797))
    # The background's colour gives the class away, until it is shifted.
    colours = {name: np.median(split.inputs, axis=(1, 2)) for name, split in dataset.splits.items()}
    usual = np.array([np.median(colours["train"][train.labels == label], axis=0) for label in range(24)])
    guessed = {name: np.abs(colours[name][:, None] - usual).sum(-1).argmin(1) for name in ("test", "test_random")}
    assert np.mean(guessed["test"] == test.labels) > 2 * np.mean(guessed["test_random"] == test.labels)
    assert np.median(colours["test_black"]) < 10


@pytest.fixture
def birds(tmp_path):
    """Two classes of ten birds, half of them for training, with no pickles."""
    home = tmp_path / "CUB_200_2011"
    names = {i: f"00{1 + (i > 10)}.Bird/{i}.jpg" for i in range(1, 21)}
    for i, name in names.items():
        for tree, folder in enumerate(["CUB_200_2011/images", "moved/CUB_black", "moved/CUB_fixed/test"]):
            picture(tmp_path / folder / name, 30 * tree + i)
    (tmp_path / "attributes.txt").write_text("".join(f"{a} has_part{a // 12}::value{a}\n" for a in range(1, 313)))
    (home / "classes.txt").write_text("1 001.Bird\n2 002.Bird\n")
    for file, value in {
        "images": names.get,
        "image_class_labels": lambda i: 1 + (i > 10),
        "train_test_split": lambda i: i % 2,
    }.items():
        (home / f"{file}.txt").write_text("".join(f"{i} {value(i)}\n" for i in names))
    # Attribute 2 marks the first class; 5 is never visible, so its vote is a tie; 7 is seen only in test birds.
    votes = [
        f"{i} {a} {int((a == 2 and i <= 10) or (a == 7 and i % 2 == 0))} {1 if a == 5 else 3} {'0 ' * (i == 3)}1.5\n"
        for i in names
        for a in range(1, 313)
    ]
    (home / "attributes").mkdir()
    (home / "attributes/image_attribute_labels.txt").write_text("".join(votes))
    return tmp_path


def test_cub_votes_by_class_on_training_images(birds):
    dataset = load_dataset("cub", birds, Data())
    assert counts(dataset) == {"train": 8, "val": 2, "test": 10}
    test = dataset.splits["test"]
    assert test.concepts[[0, -1], :4].tolist() == [[1, 1, 0, 0], [0, 1, 0, 0]]
    assert dataset.concepts.names[:2] == ["has_part0::value2", "has_part0::value5"]
    assert len(dataset.concepts) == 112


def test_traveling_birds_holds_only_test_birds(birds):
    dataset = load_dataset("cub", birds, Data(backgrounds=str(birds / "moved")))
    for name in ("test_black", "test_reassigned"):
        assert [file.name for file in dataset.splits[name].inputs] == [f"{i}.jpg" for i in range(2, 21, 2)]
    with pytest.raises(InputError, match=r"CUB_random is missing.*ConceptBottleneck"):
        load_dataset("cub", birds, Data(backgrounds=str(birds)))


def write_pickles(birds, number=int, protocol=3, module=b"numpy._core"):
    """Koh et al.'s three files, with each label made by ``number``."""
    (birds / "class_attr_data_10").mkdir(exist_ok=True)
    for part, split in enumerate(["train", "val", "test"]):
        records = [
            {
                "img_path": f"/elsewhere/CUB_200_2011/images/00{1 + (i > 10)}.Bird/{i}.jpg",
                "class_label": number(i > 10),
                "attribute_label": [number(a % 3 == (i > 10)) for a in range(112)],
            }
            for i in range(1 + part, 21, 3)
        ]
        content = pickle.dumps(records, protocol).replace(b"numpy._core", module)
        (birds / f"class_attr_data_10/{split}.pkl").write_bytes(content)


@pytest.mark.parametrize("number", [np.int64, np.uint8, np.float16, np.float64, np.bool_])
@pytest.mark.parametrize(
    ("protocol", "module"), [(0, b"numpy.core"), (2, b"numpy.core"), (3, b"numpy.core"), (5, b"numpy._core")]
)
def test_pickles_of_numpy_scalars_read_as_plain_ones_do(birds, number, protocol, module):
    write_pickles(birds)
    plain = load_dataset("cub", birds, Data())
    write_pickles(birds, number, protocol, module)
    found = load_dataset("cub", birds, Data())
    assert found.splits["train"].concepts[[0, -1], :3].tolist() == [[1, 0, 0], [0, 1, 0]]
    assert found.fingerprint == plain.fingerprint


def test_a_big_endian_scalar_keeps_its_value():
    content = pickle.dumps(np.int16(1), 3).replace(b"<", b">")
    assert load_plain(io.BytesIO(content)) == 256


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_pickle_cannot_run_code(birds):
    trap = Call(os.mkdir, str(birds / "sprung"))
    make_scalar = np.int64(1).__reduce__()[0]
    refused = {
        "plain containers": [trap, np.array([trap], object), Call(make_scalar, np.dtype("i8"), trap)],
        "only numeric types": [Call(make_scalar, np.dtype(object), pickle.dumps(trap)), np.str_("1")],
        "not the expected file": [Call(make_scalar, "O", pickle.dumps(trap))],
    }
    (birds / "class_attr_data_10").mkdir()
    for message, values in refused.items():
        for value in values:
            (birds / "class_attr_data_10/train.pkl").write_bytes(pickle.dumps([value]))
            with pytest.raises(InputError, match=rf"train\.pkl.*{message}"):
                load_dataset("cub", birds, Data())
    assert not (birds / "sprung").exists()


@pytest.mark.parametrize(("variant", "concepts", "bits"), [("six", 6, 6), ("incomplete", 6, 8), ("eight", 8, 8)])
def test_celeba_reads_the_same_from_text_and_kaggle(tmp_path, variant, concepts, bits):
    names = [f"{i:06d}.jpg" for i in range(1, 241)]
    table = pd.DataFrame(np.random.default_rng(0).choice([-1, 1], (240, 40)), names, [f"A{i}" for i in range(40)])
    for i, name in enumerate(names):
        picture(tmp_path / "text/img_align_celeba" / name, i)
        picture(tmp_path / "kaggle/img_align_celeba/img_align_celeba" / name, i)
    rows = [f"{name} {' '.join(f'{value:2d}' for value in row)}" for name, row in table.iterrows()]
    (tmp_path / "text/list_attr_celeba.txt").write_text("\r\n".join(["240", " ".join(table) + " ", *rows, ""]))
    table.to_csv(tmp_path / "kaggle/list_attr_celeba.csv", index_label="image_id")
    text, kaggle = (load_dataset("celeba", tmp_path / form, Data(variant=variant)) for form in ("text", "kaggle"))
    assert text.fingerprint == kaggle.fingerprint
    assert counts(text) == {"train": 14, "val": 2, "test": 4}
    train = text.splits["train"]
    assert train.concepts[0].tolist() == (table.loc[train.inputs[0].name, text.concepts.names] == 1).tolist()
    code = text.classes[train.labels[0]]
    assert (len(code), code[:concepts]) == (bits, "".join(str(int(value)) for value in train.concepts[0]))


@pytest.fixture
def faces(tmp_path):
    """120 faces, of which the official partition gives 80 to training and 20 to each other split."""
    names = [f"{i:06d}.jpg" for i in range(1, 121)]
    table = pd.DataFrame(np.random.default_rng(0).choice([-1, 1], (120, 40)), names, [f"A{i}" for i in range(40)])
    table.to_csv(tmp_path / "list_attr_celeba.csv", index_label="image_id")
    parts = [f"{name} {(0, 0, 0, 0, 1, 2)[i % 6]}\n" for i, name in enumerate(names)]
    (tmp_path / "list_eval_partition.txt").write_text("".join(parts))
    for i, name in enumerate(names):
        picture(tmp_path / "img_align_celeba" / name, i)
    return tmp_path


def test_celeba_says_what_it_keeps_and_can_keep_all(faces, cli):
    output = cli("data", "--dataset", "celeba", "--data", faces)[1]
    assert "Kept a random 10 of 120 images. --set data.share=1" in output
    official = load_dataset("celeba", faces, Data(share=1, partition="official"))
    assert counts(official) == {"train": 80, "val": 20, "test": 20}
    assert {int(file.stem) % 6 for file in official.splits["val"].inputs} == {5}

    for file in sorted(faces.glob("img_align_celeba/*"))[60:]:
        file.unlink()
    with pytest.raises(InputError, match=r"data\.missing_images=skip"):
        load_dataset("celeba", faces, Data(share=1))
    half = load_dataset("celeba", faces, Data(share=0.5, missing_images="skip"))
    assert counts(half) == {"train": 21, "val": 3, "test": 6}
    assert "Kept the 60 of 120 samples whose image is there." in half.notes


def test_a_missing_background_is_skipped_in_every_split_that_is_paired_with_it(birds):
    (birds / "moved/CUB_black/001.Bird/4.jpg").unlink()
    dataset = load_dataset("cub", birds, Data(backgrounds=str(birds / "moved"), missing_images="skip"))
    names = [[file.name for file in dataset.splits[name].inputs] for name in ("test", "test_black", "test_reassigned")]
    assert names == [[f"{i}.jpg" for i in range(2, 21, 2) if i != 4]] * 3
    assert "312 attributes" in dataset.notes[0]


def test_only_some_classes_of_any_data_set():
    whole = load_dataset("digits", None, Data(samples=96))
    part = load_dataset("digits", None, Data(samples=96, classes="B*, f4"))
    assert part.classes == ["b1", "b2", "b3", "b4", "f4"]
    for name, split in part.splits.items():
        class_of = dict(zip(whole.splits[name].digests, whole.splits[name].labels, strict=True))
        assert [part.classes[label] for label in split.labels] == [whole.classes[class_of[d]] for d in split.digests]
        assert len(split) == len(whole.splits[name]) * 5 / 24
    with pytest.raises(InputError, match=r"data\.classes: Unknown class 'g1'"):
        load_dataset("digits", None, Data(samples=96, classes="g1"))


def test_a_setting_of_another_data_set_is_named(birds, tmp_path):
    def unread(name, path, **settings):
        return [text for text in load_dataset(name, path, Data(**settings)).warnings if "does not read" in text]

    assert unread("digits", None, samples=96, subject="patient", val_share=0.3) == [
        "The data set digits does not read data.subject and data.val_share, so that changes nothing."
    ]
    assert not unread("digits", None, samples=96, shifted=True, seed=1)
    assert "data.shifted" in unread("cub", birds, shifted=True)[0]
    table = tmp_path / "table.csv"
    pd.DataFrame({"feature_0": range(40), "wings": [0, 1] * 20, "label": ["ant", "bee"] * 20}).to_csv(
        table, index=False
    )
    assert "read data.samples, so" in unread("table", table, samples=96, val_share=0.3, concepts="wings")[0]


def test_a_failed_celeba_download_is_named(tmp_path):
    (tmp_path / "list_attr_celeba.txt").write_text("<!DOCTYPE html>\n<html>\n<p>Quota exceeded</p>")
    with pytest.raises(InputError, match=r"list_attr_celeba\.txt.*published at"):
        load_dataset("celeba", tmp_path, Data())


def test_awa2_gives_images_their_classs_row(tmp_path):
    (tmp_path / "classes.txt").write_text("     1\tantelope\n     2\tgrizzly+bear\n")
    (tmp_path / "predicates.txt").write_text("     1\tblack\n     2\twhite\n     3\tblue\n")
    (tmp_path / "predicate-matrix-binary.txt").write_text("0 1 1\n1 0 1\n")
    for i in range(40):
        picture(tmp_path / "JPEGImages" / ("antelope", "grizzly+bear")[i % 2] / f"{i}.jpg", i)
    dataset = load_dataset("awa2", tmp_path, Data())
    assert counts(dataset) == {"train": 26, "val": 6, "test": 8}
    assert dataset.splits["test"].concepts.tolist() == [[0, 1, 1]] * 4 + [[1, 0, 1]] * 4

    (tmp_path / "classes.txt").write_text("1 antelope\n2 beaver\n3 grizzly+bear\n")
    (tmp_path / "predicate-matrix-binary.txt").write_text("0 1 1\n0 0 0\n1 0 1\n")
    with pytest.raises(InputError, match=r"beaver is missing.*data\.missing_images=skip"):
        load_dataset("awa2", tmp_path, Data())
    for options in (Data(missing_images="skip"), Data(classes="antelope,grizzly*")):
        assert load_dataset("awa2", tmp_path, options).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("name", ["cub", "wbcatt", "celeba", "awa2"])
def test_a_missing_file_is_named_with_the_layout_and_source(name, tmp_path, cli):
    code, _, error = cli("data", "--dataset", name, "--data", tmp_path)
    assert code == 2
    assert all(part in error for part in (str(tmp_path), "is missing", "Expected", "https://"))


def test_real_cub(real_data):
    dataset = load_dataset("cub", real_data / "cub100", Data())
    assert counts(dataset) == {"train": 2414, "val": 585, "test": 2903}
    assert (len(dataset.classes), len(dataset.concepts.groups), len(cub.ATTRIBUTES)) == (100, 28, 112)
    expected = ["has_bill_shape::dagger", "has_eye_color::black", "has_wing_pattern::multi-colored"]
    assert [dataset.concepts.names[k] for k in (0, 50, 111)] == expected


def test_real_awa2_files(real_data, tmp_path):
    for file in (real_data / "awa2").iterdir():
        (tmp_path / file.name).symlink_to(file)
    for i, name in enumerate((tmp_path / "classes.txt").read_text().split()[1::2] * 3):
        picture(tmp_path / "JPEGImages" / name / f"{i}.jpg", i)
    dataset = load_dataset("awa2", tmp_path, Data())
    assert (len(dataset.classes), len(dataset.concepts)) == (50, 85)


def test_real_wbcatt_reads_the_same_as_one_table(real_data, tmp_path):
    root = real_data / "wbcatt"
    own = load_dataset("wbcatt", root, Data())
    assert counts(own) == {"train": 6169, "val": 1030, "test": 3099}
    assert (len(own.classes), len(own.concepts), len(own.concepts.groups)) == (5, 31, 11)
    (tmp_path / "PBC_dataset_normal_DIB").symlink_to(root / "PBC_dataset_normal_DIB")
    parts = [pd.read_csv(root / f"pbc_attr_v1_{split}.csv").assign(split=split) for split in own.splits]
    pd.concat(parts).to_csv(tmp_path / "all.csv", index=False)
    merged = load_dataset("table", tmp_path / "all.csv", Data(categorical="cytoplasm_vacuole,granularity"))
    assert merged.concepts.names == own.concepts.names
    assert merged.classes == own.classes
    for name in own.splits:
        theirs, ours = (d.splits[name] for d in (own, merged))
        assert sorted(zip(ours.digests, ours.labels, ours.concepts.tolist(), strict=True)) == sorted(
            zip(theirs.digests, theirs.labels, theirs.concepts.tolist(), strict=True)
        )


def test_unusual_images_load_as_they_look(tmp_path):
    def saved(image, name, **options):
        image.save(tmp_path / name, **options)
        return np.asarray(open_image(tmp_path / name))

    assert saved(Image.new("L", (2, 2), 90), "grey.png")[0, 0].tolist() == [90] * 3
    assert saved(Image.new("I;16", (2, 2), 257 * 100), "deep.png")[0, 0].tolist() == [100] * 3
    assert saved(Image.new("RGBA", (2, 2), (9, 9, 9, 0)), "clear.png")[0, 0].tolist() == [255] * 3
    assert saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "ink.jpg")[0, 0] == pytest.approx([255, 0, 0], abs=3)
    exif = Image.Exif()
    exif[0x0112] = 6
    assert saved(Image.new("RGB", (8, 4)), "turned.jpg", exif=exif).shape == (8, 4, 3)


def test_the_feature_cache_is_keyed_by_images_weights_and_preprocessing(tmp_path, monkeypatch):
    monkeypatch.setenv("RECEM_CACHE", str(tmp_path))
    split, calls = load_dataset("digits", None, Data()).splits["val"], []

    def cached(rows, **options):
        backbone = load_backbone(Backbone(**{"name": "cnn", "image_size": 16} | options))
        return features.cached_features(
            backbone, split.take(rows), "val", lambda *a: calls.append(1) or features.extract(*a)
        )

    first = cached(np.arange(9))
    assert np.array_equal(cached(np.arange(9)[::-1]), first[::-1])
    assert len(calls) == 1
    weights = load_backbone(Backbone(name="cnn")).weights
    save_file({name: tensor * 2 for name, tensor in weights.items()}, tmp_path / "own.safetensors")
    cached(np.arange(8)), cached(np.arange(9), image_size=20)
    assert not np.allclose(cached(np.arange(9), weights=str(tmp_path / "own.safetensors")), first)
    assert len(calls) == 4
