import pytest

from ...devices import tuned_device
from ...emulator import EmulatedDevice


@pytest.fixture(params=["emulator", pytest.param("CuPy", marks=pytest.mark.gpu)])
def open_tuned(request):
    """Opens a device with a `Tuning`, for a test that also needs a warp's lanes in any order."""
    return EmulatedDevice if request.param == "emulator" else tuned_device
