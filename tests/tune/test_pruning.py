import optuna
import pytest

from graphdsl.language import read_spec
from graphdsl.tune.proposals import Pruner, judged_epochs
from tests.runs.examples import flats_spec


@pytest.mark.parametrize(
    ("train", "judged"),
    [
        ({"epochs": 1}, []),
        ({"epochs": 20}, [4, 8, 16]),
        ({"stages": [{"epochs": 500}, {"epochs": 1000}]}, [256, 512, 1024]),
        ({"epochs": 20, "callbacks": ["EarlyStopping"]}, [1, 2, 4, 8, 16]),
    ],
)
def test_a_trial_is_judged_only_a_few_times(train, judged):
    assert judged_epochs(read_spec(flats_spec(train=train)).train.stages) == judged


def pruned_at(curve, others, sign):
    """The epoch, of 10,000, at which a trial is pruned beside others that stopped early after about 40."""
    study = optuna.create_study(pruner=Pruner(), direction="minimize" if sign > 0 else "maximize")
    for _ in range(others):
        values = {2**power: sign / 2**power for power in range(6)}
        study.add_trial(optuna.create_trial(value=sign / 40, intermediate_values=values))
    trial = study.ask()
    for epoch in (2**power for power in range(14)):
        trial.report(sign * curve(epoch), epoch)
        if trial.should_prune():
            return epoch
    return None


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("curve", "others", "epoch"),
    [
        pytest.param(lambda epoch: 2, 4, 8, id="poor"),
        pytest.param(lambda epoch: 2, 3, None, id="too few to compare with"),
        pytest.param(lambda epoch: 5 / epoch**2, 4, None, id="slow starter"),
        pytest.param(lambda epoch: max(0.9 / epoch, 0.03), 4, 64, id="outlasts better ones"),
    ],
)
def test_trials_that_stop_early_set_the_pace(curve, others, epoch, sign):
    assert pruned_at(curve, others, sign) == epoch
