import pytest
from hypothesis import settings

from inr.kernels.crowding import sharing_cores

# Seeded, and with no deadline, since the first example may compile a kernel.
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _share_cores():
    with sharing_cores():
        yield
