import contextlib
import threading
from pathlib import Path

import pytest
import torch

from inr.errors import InrError
from inr.kernels import crowding
from inr.runtime.threads import borrowing, in_parallel, on_team, thread_count


@pytest.fixture(params=["pool", "team", "no team"])
def three_threads(request, monkeypatch):
    monkeypatch.setenv("INR_THREADS", "3")
    library = {"team": torch._C.__file__, "no team": "no-such-library"}.get(request.param)
    with borrowing(library, 3) if library else contextlib.nullcontext():
        yield


@pytest.mark.parametrize(("count", "pieces"), [(0, []), (3, [(0, 3)]), (9, [(0, 4), (4, 8), (8, 9)])])
def test_each_piece_is_done_once(three_threads, count, pieces):
    done = []
    in_parallel(lambda *piece: done.append(piece), count, 4)
    assert sorted(done) == pieces


def test_pieces_run_at_the_same_time(three_threads):
    barrier, threads = threading.Barrier(3, timeout=20), set()
    in_parallel(lambda *_: (barrier.wait(), threads.add(threading.get_ident())), 3)
    assert len(threads) == 3


def test_a_nested_call_keeps_to_its_thread(three_threads):
    pairs = []

    def outer(*_):
        own = threading.get_ident()
        in_parallel(lambda *_: pairs.append(own == threading.get_ident()), 4)

    in_parallel(outer, 5)
    assert pairs == [True] * 20


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_and_stops_the_rest(three_threads, error):
    started = []

    def work(start, _):
        started.append(start)
        raise error

    with pytest.raises(error):
        in_parallel(work, 1000)
    assert len(started) <= 3


def test_the_count_is_the_least_of_the_setting_and_the_team(monkeypatch):
    monkeypatch.setenv("INR_THREADS", "5")
    with borrowing(torch._C.__file__, 2):
        assert thread_count() == 2
    assert thread_count() == 5
    monkeypatch.setenv("INR_THREADS", "many")
    with pytest.raises(InrError, match="INR_THREADS is 'many'"):
        thread_count()


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux's scheduler statistics")
def test_sharing_cores_parks_threads_when_crowded_and_stops_watching(monkeypatch):
    parked, before = threading.Event(), set(threading.enumerate())
    monkeypatch.setattr(crowding, "_CROWDED", -1)
    monkeypatch.setattr(crowding, "on_team", lambda *arguments: (on_team(*arguments), parked.set()))
    with crowding.sharing_cores():
        assert parked.wait(20)
        assert torch.ones(1 << 20).sum() == 1 << 20
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name == "inr-watch"]
