"""Reading metrics from a command's output."""

import math
import time

import pytest

from recem.function.command import log as logs
from recem.function.command.output import MOST_UNNAMED, OutputReader


def reports_of(*chunks, named=("val_loss",)):
    """A chunk is a text on stdout, or a stream's name and a text."""
    reports = []
    reader = OutputReader(named, ["lr", "epoch"], reports.append)
    for chunk in chunks:
        stream, text = ("stdout", chunk) if isinstance(chunk, str) else chunk
        reader.feed(stream, text.encode(errors="surrogateescape"))
    reader.finish()
    return reports


def losses(*chunks):
    return [report["val_loss"] for report in reports_of(*chunks)]


def bar(value):
    return f"\r 50%|█████     | 5/10 [00:01<00:01,  4.20it/s, val_loss={value}]"


@pytest.mark.parametrize(
    "line",
    [
        "val_loss=0.25",
        "val_loss: 0.25\r\n",
        "epoch 3, val_loss = 2.5e-1, lr=0.1\n",
        "best_val_loss=9 val_loss=.25 val_loss_ema=7 my/val_loss=8\n",
        "5/5 - 0s - 5ms/step - loss: 1.1820 - val_loss: 0.2500 - val_mae: 0.9047\n",
        "\r\x1b[1m1/5\x1b[0m 6ms/step - loss: 2.2\b\b\b\r\x1b[1m5/5\x1b[0m 5ms/step - loss: 2.1 - val_loss: 0.2500\n",
        "{'val_loss': 0.25, 'epoch': 1.0}\n",
        "{'val_loss': '0.25', 'epoch': '1'}\n",
        "{'val_loss': np.float64(0.25)}\n",
        "val_loss: tensor(0.2500, device='cuda:0')\n",
        '[2026-01-01 10:00:00,123][__main__][INFO] - {"val_loss": 0.25}\n',
        '{"val_loss": "0.25"}\n',
        "\x1b[32mval_loss\x1b[0m: \x1b[1m0.25\x1b[0m\n",
        "\udcff\udcfe val_loss=0.25.\n",
        "val_loss=0.25\rDone\n",
    ],
)
def test_the_usual_forms_of_a_line_are_one_report(line):
    assert losses(line) == [0.25]
    assert losses(*line) == [0.25]  # a character at a time


@pytest.mark.parametrize(
    "line",
    [
        "Epoch 3: val_loss improved from 0.5 to 0.4",
        "saved epoch=3-val_loss=0.31.ckpt",
        "Namespace(monitor='val_loss', lr=0.1)",
        "val_loss: information follows",
        "val_loss=0,53",
        "val_loss=12,345.6",
        '{"lr": 0.1, "epoch": 2, "name": "run", "amp": true}',
        "[" * 100_000,
        '{"a":' * 100_000,
    ],
    ids=lambda line: line[:30],
)
def test_other_lines_are_no_report(line):
    assert reports_of(line) == []


@pytest.mark.parametrize(
    "line",
    [
        "Test loss: 0.1",
        "[test] epoch 3, loss=0.1",
        "Test set: Average loss: 0.1",
        "Test results: {'loss': 0.1}",
        '{"split": "test", "loss": 0.1}',
    ],
)
def test_a_plain_name_does_not_take_the_test_datas_value(line):
    assert reports_of(f"loss: 0.5\n{line}", named=["loss"]) == [{"loss": 0.5}, {"test.loss": 0.1}]


@pytest.mark.parametrize(
    "line", ["test loss: 9, validation loss: 0.5", "/tmp/test/a test.py loss=0.5", "test_acc=1 latest loss=0.5"]
)
def test_the_word_test_elsewhere_in_a_line_takes_nothing_away(line):
    assert reports_of(line, named=["loss"])[0]["loss"] == 0.5
    assert losses(f"smoke test: val_loss=0.5 {line}") == [0.5]


def test_json_brings_every_number_and_the_named_metrics_samples():
    line = '{"val": {"accuracy": [1, 0, 1], "f1": 1}, "val_loss": null, "shape": [3, 4], "lr": 0.1}'
    (report,) = reports_of(line, named=["val.accuracy", "val_loss"])
    assert math.isnan(report.pop("val_loss"))
    assert report == {"val.accuracy": [1, 0, 1], "val.f1": 1}
    many = "".join(f'{{"class{number}": 1, "val_loss": 2}}\n' for number in range(1000))
    assert len({name for report in reports_of(many) for name in report}) == MOST_UNNAMED + 1


def test_what_is_not_finite_is_reported():
    assert [str(loss) for loss in losses("val_loss=nan\nval_loss: -Inf\n")] == ["nan", "-inf"]


def test_bars_beside_lines_add_no_report_and_change_no_result():
    chunks = []
    for epoch in (3, 2, 1):
        chunks += [
            ("stderr", bar(9) + bar(10 + epoch) + "\n"),
            ("stderr", bar(20 + epoch) + "\n"),
            f"val_loss={epoch}\n",
        ]
    assert losses(*chunks, ("stderr", bar(7) + "\n")) == [3, 2, 1]
    assert losses(bar(9) + '{"val_loss": 1}\n', bar(8) + "\r     \rval_loss=2\n", bar(2)) == [1, 2]


def test_bars_count_where_no_line_gives_the_metric():
    epochs = [bar(value) + "\n" for value in (5, 5, 4, 3, 2)]
    assert losses(*epochs) == [5, 4, 3, 2]
    assert losses("before training: val_loss=9\n", *epochs) == [9, 5, 4, 3, 2]
    assert losses(bar(4) + bar(3)) == [3]


def test_a_long_line_takes_time_in_proportion():
    started = time.process_time()
    assert losses(*[bar(1) * 1000] * 100, "\nval_loss=0.5 " + "[0:" * 300_000 + "1" * 1_000_000) == [0.5]
    assert time.process_time() - started < 10


def test_a_log_keeps_its_beginning_and_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MOST_BYTES", 100)
    log = logs.Log(tmp_path / "log")
    for number in range(1000):
        log.add("stdout", f"line {number:04}\n".encode())
    log.add("stderr", b"\r10%\r20%\n")
    log.close()
    lines = (tmp_path / "log").read_bytes().split(b"\n")
    assert lines[:5] == [b"line %04d" % number for number in range(5)]
    assert lines[6:9] == [b"--- recem: 9,910 bytes are left out ---", b"line 0996", b"line 0997"]
    assert log.last_lines("stderr") == "20%"
    assert log.last_lines().splitlines()[-2:] == ["line 0999", "20%"]
