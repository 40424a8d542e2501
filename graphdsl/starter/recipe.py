"""The layers and the training settings of a starter spec, from the amount and the kinds of its data."""

from __future__ import annotations

from typing import Any

from graphdsl.starter.plan import Branch, Plan

Steps = list[Any]


def branch_steps(branch: Branch) -> Steps:
    """From a branch's input to a flat vector."""
    if branch.kind == "codes":
        return [{"Embedding": {"input_dim": "$vocabulary", "output_dim": 8}}, "Flatten"]
    if branch.kind == "text":
        return [{"Embedding": {"input_dim": "$vocabulary", "output_dim": 32}}, "GlobalAveragePooling1D"]
    assert branch.shape is not None
    steps: Steps = []
    for filters in (16, 32, 64)[: 3 if min(branch.shape[:2]) > 32 else 2]:
        steps += [{"Conv2D": {"filters": filters, "kernel_size": 3, "padding": "same", "activation": "relu"}}]
        steps += ["MaxPooling2D"]
    return [*steps, "Flatten"]


def head_steps(plan: Plan) -> Steps:
    hidden = [{"Dense": {"units": 128, "activation": "relu"}}, {"Dropout": 0.2}]
    hidden += [{"Dense": {"units": 64, "activation": "relu"}}] if plan.features else []
    return [*hidden, {"Dense": 1 if plan.task == "number" else {"units": "$target", "activation": "softmax"}}]


def objective(plan: Plan) -> dict[str, Any]:
    if plan.task == "number":
        return {"loss": "mean_squared_error", "metrics": ["mae"]}
    return {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}


def training(plan: Plan) -> dict[str, Any]:
    slow = any(branch.kind == "image" for branch in plan.branches)
    batch_size = 32 if plan.rows < 5_000 else 128 if plan.rows < 200_000 else 512
    patience = 8 if slow else 30 if plan.rows < 5_000 else 12
    return {
        "optimizer": "adam",
        "epochs": 60 if slow else 300,
        "batch_size": batch_size,
        "callbacks": [{"EarlyStopping": {"patience": patience, "restore_best_weights": True}}],
    }
