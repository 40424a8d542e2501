"""The layers and the training settings of a starter spec, from the amount and the kinds of its data."""

from __future__ import annotations

from typing import Any

from graphdsl.starter.plan import Branch, Plan

Steps = list[Any]

_MANY_ROWS = 3_000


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
    """A few rows do best with one layer and dropout; many can fill a second layer."""
    deep = bool(plan.features) and plan.rows >= _MANY_ROWS
    hidden = [_dense(128), _dense(64)] if deep else [_dense(128), {"Dropout": 0.2}]
    return [*hidden, {"Dense": 1 if plan.task == "number" else {"units": "$target", "activation": "softmax"}}]


def _dense(units: int) -> dict[str, Any]:
    return {"Dense": {"units": units, "activation": "relu"}}


def objective(plan: Plan) -> dict[str, Any]:
    if plan.task == "number":
        return {"loss": "mean_squared_error", "metrics": ["mae"]}
    return {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}


def training(plan: Plan) -> dict[str, Any]:
    many = plan.rows >= _MANY_ROWS
    # With few validation rows their loss is too noisy to steer the learning rate, and needs longer to show a trend.
    slowing = [{"ReduceLROnPlateau": {"factor": 0.3, "patience": 5}}] if many else []
    patience = 8 if plan.branches else 12 if many else 30
    return {
        "optimizer": "adam",
        "epochs": 60 if any(branch.kind == "image" for branch in plan.branches) else 300,
        "batch_size": 32 if plan.rows < 10_000 else 128 if plan.rows < 200_000 else 512,
        "callbacks": [*slowing, {"EarlyStopping": {"patience": patience, "restore_best_weights": True}}],
    }
