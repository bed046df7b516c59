"""The information matrix of a fitted model."""

import numpy as np

import jaxsid


def test_one_step_information_is_the_regressors_gram_matrix_over_the_errors_variance():
    data = jaxsid.systems.example("duffing", 300)
    model = jaxsid.fit_arx(data, jaxsid.Lags(na=2, nb=1))
    u, y = model.scaling.scale_u(data.u).ravel(), model.scaling.scale_y(data.y).ravel()
    rows = np.c_[y[1:-1], y[:-2], u[1:-1], np.ones(298)]
    errors = y[2:] - rows @ np.linalg.lstsq(rows, y[2:])[0]
    expected = rows.T @ rows / np.mean(errors**2)
    np.testing.assert_allclose(jaxsid.information(model, data, 1), expected, rtol=1e-6)
