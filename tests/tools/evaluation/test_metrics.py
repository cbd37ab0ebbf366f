"""The metrics against scikit-learn and PySODMetrics."""

import cv2
import numpy as np
import pytest
from sklearn import metrics as sklearn

from stripscan.tools.evaluation import metrics


@pytest.fixture(params=range(6))
def case(request):
    """A blobby truth, and a map that is related to it, full of ties and short of the full range."""
    random = np.random.default_rng(request.param)
    field = cv2.GaussianBlur(random.standard_normal(random.integers(30, 90, 2)), (0, 0), 3)
    truth = field > np.quantile(field, random.uniform(0.5, 0.97))
    saliency = 100 + 30 * field / field.std() + random.normal(0, random.uniform(2, 40), field.shape)
    return saliency.clip(request.param, 255 - 9 * request.param).astype(np.uint8), truth


def test_auc_f_and_iou_match_scikit_learn(case):
    saliency, truth = case
    mask = saliency > 120
    assert metrics.auc(saliency, truth) == pytest.approx(sklearn.roc_auc_score(truth.ravel(), saliency.ravel()))
    assert metrics.iou(mask, truth) == pytest.approx(sklearn.jaccard_score(truth.ravel(), mask.ravel()))
    expected = sklearn.fbeta_score(truth.ravel(), mask.ravel(), beta=0.3**0.5)
    assert metrics.f_measure(mask, truth) == pytest.approx(expected)


def test_curves_match_scikit_learn(case):
    saliency, truth = case
    curves = metrics.curves(saliency, truth)
    precision, recall, thresholds = sklearn.precision_recall_curve(truth.ravel(), saliency.ravel())
    np.testing.assert_allclose(curves["precision"][thresholds], precision[:-1])
    np.testing.assert_allclose(curves["recall"][thresholds], recall[:-1])
    fpr, _, thresholds = sklearn.roc_curve(truth.ravel(), saliency.ravel())
    np.testing.assert_allclose(curves["fpr"][thresholds[1:].astype(int)], fpr[1:])
    assert curves["f"][121] == pytest.approx(sklearn.fbeta_score(truth.ravel(), saliency.ravel() > 120, beta=0.3**0.5))


def test_mae_and_weighted_f_match_pysodmetrics(case):
    library = pytest.importorskip("py_sod_metrics", reason="needs `uv pip install --no-deps pysodmetrics`")
    saliency, truth = case
    for picture in saliency, np.full_like(saliency, 77):
        mae, weighted = library.MAE(), library.WeightedFmeasure()
        for measure in mae, weighted:
            measure.step(picture, truth * np.uint8(255))
        assert metrics.mae(picture, truth) == pytest.approx(mae.get_results()["mae"], abs=1e-6)
        assert metrics.weighted_f(picture, truth) == pytest.approx(weighted.get_results()["wfm"], abs=1e-6)


def test_a_picture_of_one_kind_has_no_auc():
    saliency = np.arange(9, dtype=np.uint8).reshape(3, 3)
    assert metrics.auc(saliency, np.ones((3, 3), bool)) is None
    assert metrics.auc(saliency, np.zeros((3, 3), bool)) is None


def test_parts_are_counted_once_however_often_they_are_touched():
    parts = np.array([[1, 1, 1, 0, 1, 0, 1]], bool)
    assert metrics.touched(parts, np.array([[1, 0, 1, 1, 0, 0, 1]], bool)) == (2, 3)
