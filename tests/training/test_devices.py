"""Naming the device, and refusing a cluster that cannot train. A script stands in for NVIDIA's driver."""

import json
import os

import pytest

from graphdsl.engine.libraries import tf
from graphdsl.training import devices
from tests.runs.examples import cli, cli_json

TRAIN = ("train", "iris", "--set", "train.epochs=1")
WORKERS = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}


@pytest.fixture
def driver(here, monkeypatch):
    """Takes what `nvidia-smi` prints. TensorFlow finds no GPU."""

    def install(output):
        (here / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\n")
        (here / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(here), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for listing in "list_physical_devices", "get_visible_devices":
        monkeypatch.setattr(tf.config, listing, lambda kind=None: [])
    devices.device_warnings.cache_clear()
    yield install
    devices.device_warnings.cache_clear()


def test_train_names_its_device_and_the_gpu_that_it_cannot_use(driver):
    driver("GPU 0: Tesla T4 (UUID: GPU-0)")
    said = cli(*TRAIN).stderr
    assert said.index("cannot use this machine's Tesla T4") < said.index("device: CPU\n") < said.index("epoch 1/1")
    answer = cli_json(*TRAIN)
    (found,) = answer["diagnostics"]
    assert (answer["device"], found["code"]) == ("CPU", "unusable-gpu")
    assert ".[gpu]" in found["hint"]


def test_a_gpu_that_the_user_hides_gets_no_warning(driver, monkeypatch):
    driver("GPU 0: Tesla T4 (UUID: GPU-0)")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert devices.device_warnings() == ()


def test_a_driver_without_a_gpu_gets_no_warning(driver):
    driver("No devices were found")
    assert devices.device_warnings() == ()


@pytest.mark.parametrize(
    ("capability", "enabled", "precision"),
    [((7, 5), True, "float32"), ((8, 0), True, "TensorFloat-32"), ((9, 0), False, "float32")],
)
def test_a_gpu_is_named_with_its_precision(capability, enabled, precision, monkeypatch):
    details = {"device_name": "Card", "compute_capability": capability}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)
    monkeypatch.setattr(tf.config.experimental, "tensor_float_32_execution_enabled", lambda: enabled)
    assert devices.device_name() == f"GPU (Card, {precision})"


def config(role, index=0, cluster=WORKERS):
    return json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (config("evaluator"), "the task `evaluator`"),
        (config("ps", cluster=WORKERS | {"ps": ["127.0.0.1:3"]}), "the task `ps`"),
        (config("worker", cluster=WORKERS | {"ps": ["127.0.0.1:3"]}), "lists a `ps`"),
        (config("master"), "the task `master`"),
        (config("chief"), "chief 0, but the cluster lists 0"),
        (config("worker", 2), "worker 2, but the cluster lists 2"),
        (config("worker", -1), "worker -1"),
        (config("worker", cluster={"worker": "127.0.0.1:1"}), "a list of addresses"),
        (config("worker", cluster={"worker": ["127.0.0.1"]}), "HOST:PORT"),
        (config("worker", cluster={"worker": ["127.0.0.1:1"] * 2}), "of its own"),
        (json.dumps({"cluster": WORKERS}), "a `task`"),
        (json.dumps({"task": {"type": "worker", "index": 1}}), "a `cluster`"),
        ("[]", "a `cluster`"),
        ("{'cluster': {}}", "not JSON"),
    ],
)
def test_a_cluster_that_cannot_train_is_refused(text, words, here, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    (fault,) = cli_json(*TRAIN, status=1)["diagnostics"]
    assert fault["code"] == "bad-cluster"
    assert words in fault["message"]
    assert list(here.iterdir()) == []
