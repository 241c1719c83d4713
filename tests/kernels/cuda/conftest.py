import pytest

from bucketing_kernels.cuda.device import CupyDevice

from ...emulator import EmulatedDevice


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def open_tuned(request):
    """Opens a device with a `Tuning`."""

    def open_device(tuning):
        if request.param == "emulated":
            return EmulatedDevice(tuning)
        device = CupyDevice()
        device.tuning = tuning
        return device

    return open_device
