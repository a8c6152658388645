"""The benchmarks of fine-tuning ResNet-18 at 224 pixels. Its weights are random, so nothing is downloaded."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import plain
import timm
import torch
from PIL import Image
from steps import CONCEPTS, race, seconds
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

from recem import Dataset, Split
from recem.cache.disk import DiskCache
from recem.concept.data.images.row_files import RowFiles
from recem.concept.training.augmentation import DRAWS
from recem.concept.training.base_stage import train_base
from recem.concept.training.configuration import resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.feeds import Feed
from recem.concept.training.finetuning import pixels_of
from recem.concept.training.inputs import prepare, read_data
from recem.concept.training.loop import Context, batch_rows
from recem.runtime.devices import fast_precision

SIDE, CLASSES = 224, 200


@contextmanager
def empty_cache():
    with tempfile.TemporaryDirectory() as scratch, patch.dict("os.environ", RECEM_CACHE=scratch):
        yield Path(scratch)


def made_up(inputs, name):
    rng = np.random.default_rng(0)
    concepts = rng.random((len(inputs), len(CONCEPTS))) < 0.2
    return Split(inputs, concepts, rng.integers(CLASSES, size=len(inputs)), [f"{name}{i}" for i in range(len(inputs))])


def noise(count, side=SIDE):
    return np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)


def jpeg_files(folder, count):
    """Smooth blotches, which compress about as photographs do."""
    files = [folder / f"{number}.jpg" for number in range(count)]
    for file, coarse in zip(files, noise(count, 32), strict=True):
        Image.fromarray(coarse).resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(file, quality=90)
    return files


def processor_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def image_feed(options):
    """The images are taken not to fit on the device, or the host would do next to nothing."""
    from torchvision.datasets.folder import pil_loader
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE, scale=(0.7, 1.0)), v2.RandomHorizontalFlip(), v2.ToImage()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)])
    with empty_cache() as scratch:
        if options.cub:
            split = read_data("cub", options.cub, {}).splits["train"].take(np.arange(1024))
        else:
            split = made_up(jpeg_files(scratch, 1024), "file")
        pixels = pixels_of(split, resolve({}).backbone, augmented=True)
        feed = Feed(pixels.cached(RowFiles(), 1), DistContext(torch.device("cpu")))

        def ours():
            torch.rand(len(split), DRAWS)
            for content in feed.stream(batch_rows(len(split), 128)):
                content.clone()  # as pinning it would

        def baseline():
            def collate(files):
                return torch.stack([transform(pil_loader(file)) for file in files])

            for batch in torch.utils.data.DataLoader(split.inputs, 128, shuffle=True, collate_fn=collate):
                batch.clone()

        return race(ours, baseline, rounds=3, clock=processor_seconds) | {"images": len(split)}


def epochs_of(count, batch, options, scratch, **values):
    """Each ``next`` is an epoch of a RECEM trial, with the validation of a sixth as many images."""
    splits = {"train": made_up(noise(count), "train"), "val": made_up(noise(count // 6), "val")}
    values |= {"backbone.finetune": True, "train.batch_size": batch}
    values |= {"train.precision": fast_precision(options.device.type == "cuda")}
    settings = resolve(values | {"train.epochs": 100, "train.patience": 100, "train.lr": 1e-5})
    inputs = prepare(Dataset(CONCEPTS, list(map(str, range(CLASSES))), splits), settings, download=False)
    dist = DistContext(options.device, options.threads)
    return train_base(settings, inputs, Context(0, dist, DiskCache(scratch / "stages"), checkpoint_seconds=1e9))


def last_block(options):
    """The baseline trains the same block, under one linear layer. Its images are decoded and on the device."""
    count, batch = (64, 64) if options.device.type == "cpu" else (1024, 128)
    network = timm.create_model("resnet18", num_classes=CLASSES).to(options.device, memory_format=torch.channels_last)
    trained = torch.nn.ModuleList([network.layer4, network.fc])
    network.requires_grad_(False).eval()
    optimizer = torch.optim.AdamW(trained.requires_grad_().parameters(), 1e-5, fused=True)
    images = torch.randn(count, 3, SIDE, SIDE, device=options.device).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (count,), device=options.device)

    def baseline():
        trained.train()
        for rows in torch.randperm(count).split(batch):
            optimizer.zero_grad()
            with plain.autocast(images):
                loss = F.cross_entropy(network(images[rows]), labels[rows])
            loss.backward()
            optimizer.step()
        with torch.no_grad(), plain.autocast(images):
            network.eval()(images[: count // 6])

    with empty_cache() as scratch:
        epochs = epochs_of(count, batch, options, scratch, **{"backbone.blocks": 1, "backbone.augment": False})
        return race(lambda: next(epochs), baseline, rounds=3)


def covered(spans):
    """The length of the union of (start, end) pairs."""
    total, reached = 0.0, -np.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def device_busy(options):
    """The share of an augmented epoch in which the device computes. The profiler slows the host, so it errs low."""
    on_gpu = options.device.type == "cuda"
    count, batch = (2048, 128) if on_gpu else (12, 6)
    with empty_cache() as scratch:
        epochs = epochs_of(count, batch, options, scratch)
        next(epochs)
        with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as profiler:
            taken = seconds(lambda: next(epochs))
    own = [event.time_range for event in profiler.events() if event.device_type.name == options.device.type.upper()]
    busy = covered((span.start, span.end) for span in own) / 1e6
    return {"ratio": busy / taken, "images_per_second": count / taken}
