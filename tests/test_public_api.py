"""The public names say what they do, and the examples in their docstrings run."""

import doctest
import inspect

import pytest

import graphdsl


@pytest.mark.parametrize("name", graphdsl.__all__)
def test_docstrings_are_there_and_their_examples_run(name, here):
    public = getattr(graphdsl, name)
    members = {key: value for key, value in vars(public).items() if not key.startswith("_")}
    described = [value for value in members.values() if inspect.isfunction(value) or isinstance(value, property)]
    assert all(each.__doc__ for each in [public, *described])
    runner = doctest.DocTestRunner()
    for examples in doctest.DocTestFinder().find(public, name, globs={"graphdsl": graphdsl}):
        assert runner.run(examples).failed == 0
