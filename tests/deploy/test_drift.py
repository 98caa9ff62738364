import numpy as np
import pytest
import torch
from scipy.stats import binom

from pyroset.deploy.server.monitoring import FALSE_ALARM, WINDOW, DriftMonitor
from pyroset.predictive.calibration import Calibration


def alarms(seed, rate, n_calibration, n_images, shift=0.0):
    """After each hundred images, for a model with calibration images of its own."""
    random = np.random.default_rng(seed)
    monitor = DriftMonitor(calibration := Calibration.of(random.normal(size=n_calibration), rate))
    for batch in calibration.p_values(torch.from_numpy(random.normal(shift, size=n_images))).split(100):
        monitor.add(batch.tolist())
        yield monitor.alarm, monitor.n_rejected, len(monitor)


@pytest.mark.parametrize(("rate", "n_calibration"), [(0.01, 124), (0.05, 300), (0.01, 5000)])
def test_known_images_seldom_raise_the_alarm_however_unlucky_the_threshold(rate, n_calibration):
    looks = np.array([list(alarms(seed, rate, n_calibration, 3000)) for seed in range(200)])
    assert looks[..., 0].any(1).sum() <= 1  # of 200 models; the bound over 30 looks is 0.6
    if n_calibration < 1000:
        binomial = binom.sf(looks[..., 1] - 1, looks[..., 2], rate) <= FALSE_ALARM
        assert binomial.any(1).sum() > 5


def test_a_stream_of_one_class_is_judged_by_the_few_images_behind_its_own_threshold():
    scores, truth = torch.arange(1000).double(), torch.arange(20).repeat(50)
    overall = Calibration.of(scores, 0.05).with_labels(scores, torch.ones(1000, 20), truth, is_of_class_head=True)
    monitors = DriftMonitor(overall), DriftMonitor(overall.by_class(truth, 20))
    for monitor in monitors:
        monitor.add([0.01] * 130 + [0.5] * 870)
    assert [monitor.alarm for monitor in monitors] == [True, False]


def test_a_shift_raises_the_alarm_and_it_clears_with_the_window():
    assert all(list(alarms(seed, 0.05, 300, 300, shift=1.0))[-1][0] for seed in range(20))
    monitor = DriftMonitor(Calibration.of(np.zeros(300), 0.05))
    assert (monitor.share, monitor.alarm) == (None, False)
    monitor.add([0.01] * 10)
    assert (monitor.share, monitor.alarm) == (1, True)
    monitor.add([0.5] * WINDOW)
    assert (monitor.share, monitor.alarm, len(monitor)) == (0, False, WINDOW)
