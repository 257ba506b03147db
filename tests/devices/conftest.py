import pytest
from support import pretend_device


@pytest.fixture(autouse=True)
def needs_cpu_build():
    if not pretend_device.is_possible():
        pytest.skip("the pretend device needs a CPU build of PyTorch")
