import os

import pytest
from hypothesis import settings

from inr.kernels.crowding import sharing_cores
from inr.runtime.kernel_cache import cache_folder

# Tests change the user's cache folder, and should not compile the kernels again for that.
os.environ["NUMBA_CACHE_DIR"] = str(cache_folder().parent)

# Seeded, and with no deadline, since the first example may compile a kernel.
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _share_cores():
    with sharing_cores():
        yield
