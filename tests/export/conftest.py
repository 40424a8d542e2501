import pytest

from tests.export import samples


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    def train(text):
        return samples.spec(text).train(samples.table(), output=tmp_path_factory.mktemp("runs") / "run", verbose=False)

    return train


@pytest.fixture(scope="package")
def small_run(trained):
    return trained(samples.SMALL)
