import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from graphdsl.core import wording
from graphdsl.report import charts, findings
from graphdsl.report.axes import fitted
from graphdsl.report.content import Row
from graphdsl.report.worst import worst_rows
from tests.report.samples import Classes, Masks, Numbers, Tags, classes, numbered_row


def test_confusion_matches_scikit_learn():
    answers = classes(7)
    chosen = answers.predicted.argmax(axis=1)
    found = findings.confusion(answers)
    np.testing.assert_array_equal(found.counts, metrics.confusion_matrix(answers.truth, chosen))
    np.testing.assert_allclose(found.recall, metrics.recall_score(answers.truth, chosen, average=None))
    np.testing.assert_allclose(found.precision, metrics.precision_score(answers.truth, chosen, average=None))
    assert answers.row_errors().mean() == pytest.approx(metrics.log_loss(answers.truth, answers.predicted))


def test_of_many_classes_the_confused_ones_are_shown_and_no_row_is_lost():
    truth = np.repeat(np.arange(300), 4)
    chosen = np.where(truth == 250, 17, truth)
    found = findings.confusion(Classes([str(at) for at in range(300)], truth, np.eye(300)[chosen]))
    assert len(found.labels) == findings.MOST_CLASSES + 1
    assert found.counts[found.labels.index("250"), found.labels.index("17")] == 4
    assert found.counts.sum() == len(truth)
    assert found.mix_ups == [("250", "17", 4)]


def test_a_label_that_training_never_saw_is_its_own_row_and_always_wrong():
    answers = Classes(["a", "b"], np.array([1, -1]), np.array([[0.4, 0.6], [0.0, 1.0]]))
    found = findings.confusion(answers)
    assert found.labels == ["b", findings.UNSEEN]
    assert found.counts.tolist() == [[1, 0], [1, 0]]
    assert worst_rows(answers, numbered_row)[0].verdict == {"true": findings.UNSEEN, "predicted": "b (100.0%)"}


def test_tags_match_scikit_learn():
    random = np.random.default_rng(0)
    truth, predicted = random.integers(2, size=(80, 4)), random.uniform(size=(80, 4))
    found = sorted(findings.tag_results(Tags("abcd", truth, predicted)), key=lambda tag: tag.label)
    precision, recall, _, rows = metrics.precision_recall_fscore_support(truth, predicted > 0.5)
    np.testing.assert_allclose([(tag.precision, tag.recall, tag.rows) for tag in found], np.c_[precision, recall, rows])


def test_each_column_of_numbers_matches_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.uniform(1, 9, (50, 2))
    predicted = truth + random.normal(0, [1, 2], truth.shape)
    for fit, true, said in zip(
        findings.number_results(Numbers("ab", truth, predicted)), truth.T, predicted.T, strict=True
    ):
        assert fit.mean_absolute == pytest.approx(metrics.mean_absolute_error(true, said))
        assert fit.r2 == pytest.approx(metrics.r2_score(true, said))
        assert fit.percentage[0] == pytest.approx(metrics.mean_absolute_percentage_error(true, said))


def test_the_percentage_error_has_a_mean_and_a_spread():
    (fit,) = findings.number_results(Numbers(["price"], np.array([[100.0], [200.0]]), np.array([[110.0], [140.0]])))
    assert fit.percentage == pytest.approx((0.2, 0.1))


@pytest.mark.parametrize("lowest", [0, -3, 1e-6])
def test_there_is_no_percentage_error_near_zero(lowest):
    truth = np.array([[lowest], [4.0], [5.0]])
    assert findings.number_results(Numbers(["heat"], truth, truth + 1))[0].percentage is None


def test_the_worst_rows_come_first_and_only_they_are_fetched():
    asked = []

    def row(at):
        asked.append(at)
        return Row(f"line {at}")

    predicted = np.arange(100.0)[:, None] * (-1) ** np.arange(100)[:, None]
    predicted[5] = np.nan
    worst = worst_rows(Numbers(["y"], np.zeros((100, 1)), predicted), row)
    assert asked == [5, 99, 98, 97, 96, 95, 94, 93]
    assert (worst[1].place, worst[1].verdict) == ("line 99", {"true": "0", "predicted": "-99", "off by": "99"})


def test_a_mask_is_shown_beside_its_truth():
    truth = np.zeros((2, 2, 2), int)
    worst = worst_rows(Masks(truth, np.array([truth[0], [[1, 0], [0, 0]]])), numbered_row)[0]
    assert (worst.place, worst.verdict) == ("row 2", {"wrong pixels": "25.0%"})
    assert list(dict(worst.pictures)) == ["true", "predicted"]
    assert len(set(dict(worst.pictures).values())) == 2


def test_thinning_a_long_curve_keeps_its_ends_and_spikes():
    values = np.linspace(5, 1, 100_000)
    values[[31_337, 70_001, 80_000]] = 50, -50, np.nan
    kept = charts.thinned(values, 400)
    assert len(kept) <= 802
    assert {0, 31_337, 70_001, 99_999} <= set(kept)
    assert 80_000 not in kept


def test_curves_pair_with_validation_and_leave_out_a_constant_rate():
    history = {"mae": [2, 1], "loss": [4, 1], "val_loss": [5, 2], "learning_rate": [0.1, 0.1], "auc": [np.nan] * 2}
    found = charts.learning_curves(history)
    assert [(chart.name, [line.name for line in chart.lines]) for chart in found] == [
        ("loss", ["train", "validation"]),
        ("mae", ["train"]),
    ]


@given(st.lists(st.floats(width=32), min_size=1, max_size=6))
def test_an_axis_holds_its_values_and_has_distinct_ticks(values):
    values = np.array(values)
    axis = fitted(values, 0, 100)
    positions = axis.at(values[np.isfinite(values)])
    assert ((positions >= 0) & (positions <= 100)).all()
    labels = [label for _, label in axis.ticks]
    assert 2 <= len(labels) == len(set(labels)) <= 10


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.123456, "0.1235"), (541_203.4, "541,203"), (999.99, "1000"), (-0.0, "0"), (3e-7, "3e-07"), (np.inf, "inf")],
)
def test_numbers_read_well(value, text):
    assert wording.number(value) == text


def test_many_columns_share_one_chart():
    truth = np.arange(640.0).reshape(10, 64)
    (fit,) = findings.number_results(Numbers([f"p{at}" for at in range(64)], truth, truth + 2))
    assert (fit.column, fit.scatter.total, fit.mean_absolute) == ("all 64 columns together", 640, 2)


def test_one_mansion_does_not_squeeze_the_other_houses_into_a_corner():
    prices = np.append(np.linspace(2e5, 1e6, 50), 6e7)
    across = [x for x, _ in charts.predicted_against_true(prices, prices).dots]
    assert across[-2] - across[0] > (charts.RIGHT - charts.LEFT) / 5


def test_the_curves_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(charts, "unit_chart", lambda name, across, up, lines, diagonal: lines[0])
    answers = classes(2)
    truth, chances = answers.truth, answers.predicted[:, 1]
    precision, roc, calibration = findings.class_curves(answers)
    assert roc.name == "kind 1"
    np.testing.assert_allclose([roc.across, roc.up], metrics.roc_curve(truth, chances, drop_intermediate=False)[:2])
    expected = np.array(metrics.precision_recall_curve(truth, chances)[:2])[:, -2::-1]
    np.testing.assert_allclose([precision.up, precision.across], expected)
    assert precision.marked == [
        (metrics.recall_score(truth, chances > 0.5), metrics.precision_score(truth, chances > 0.5))
    ]
    np.testing.assert_allclose([calibration.up, calibration.across], calibration_curve(truth, chances, n_bins=10))
