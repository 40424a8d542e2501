import itertools
import threading

import pytest

from graphdsl.tables.machine import on_all_cores


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_results_keep_their_order(count):
    assert list(on_all_cores(str, range(count))) == [str(number) for number in range(count)]


def test_only_a_few_items_are_taken_ahead():
    items = itertools.count()
    assert list(itertools.islice(on_all_cores(abs, items, ahead=3), 2)) == [0, 1]
    assert next(items) == 5


def test_the_first_failure_is_the_one_raised():
    with pytest.raises(ValueError, match="'a'"):
        list(on_all_cores(int, "12ab"))


def test_work_on_a_worker_starts_no_more_threads():
    def stays(_):
        return set(on_all_cores(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}

    assert all(on_all_cores(stays, range(3)))
