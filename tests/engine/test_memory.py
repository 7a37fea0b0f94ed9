"""A worker checks one pair after another, so none may leave its sessions and weights behind."""

import gc
import weakref

import numpy as np
import pytest
from support import model

from equiv.engine.subject import prepared
from equiv.graph.load import load
from equiv.isolation.memory import Garbage
from equiv.isolation.worker import InProcess
from equiv.runtime.providers import Runtime
from equiv.search.search import search
from equiv.settings import Settings

TEXT = "g (float[N,4] x) => (float[N,4] y) <float top = {%s}> { a = Abs(x)  d = Sub(x, a)  y = Min(d, top) }"


def test_nothing_keeps_the_models_of_a_search_that_has_ended(tmp_path):
    """No input reaches the bound, so Hypothesis draws both ordinary inputs and aimed ones."""
    original, optimized = (load(model(TEXT % bound), tmp_path) for bound in (50, 60))
    task = prepared(InProcess(), "m", original, Settings(out=None, proofs=False)).task(optimized, Runtime())
    assert search(task).examples >= 100
    kept = weakref.ref(optimized)
    del task, optimized
    gc.collect()
    assert kept() is None


class Cycle:
    def __init__(self, size):
        self.itself, self.weight = self, np.ones(size, np.uint8)


@pytest.mark.parametrize(("size", "is_freed"), [(2**10, False), (2**27, True)])
def test_garbage_is_collected_once_it_is_large(size, is_freed):
    gc.disable()
    try:
        garbage, left = Garbage(), weakref.ref(Cycle(size))
        garbage.collect_if_large()
        assert (left() is None) == is_freed
    finally:
        gc.enable()
