"""The equations as slow NumPy loops. Nothing here comes from jaxsid."""

import numpy as np


def rollout(react, hidden, u, y, reach, warmup, horizon):
    """Predictions at a horizon, every row from a run of its own.

    `react(hidden, u, y, t, measured)` gives row t's prediction and the next hidden state, where
    `y` holds what was fed back before t, and `measured` is row t's measurement or NaN.
    """
    result = y.copy()
    for target in range(warmup, len(y)):
        last_seen = warmup - 1 if horizon == "free" else max(target - horizon, warmup - 1)
        fed_back, state = y.copy(), hidden
        for t in range(reach, target + 1):
            measured = y[t] if t <= last_seen else np.nan * y[t]
            predicted, state = react(state, u, fed_back, t, measured)
            fed_back[t] = np.where(np.isnan(measured), predicted, measured)
        result[target] = predicted
    return result


def rmlp_sample(layers, links, readout, last, x):
    """Equations 12 and 13 of Chong and Parlos, a node at a time. Layers are (weights, biases)."""
    values = []
    for (weights, biases), cross_talk, before in zip(layers, links, last, strict=True):
        sums = [
            sum(cross_talk[i, j] * before[j] for j in range(len(biases)))
            + sum(weights[i, j] * x[j] for j in range(len(x)))
            + biases[i]
            for i in range(len(biases))
        ]
        x = np.tanh(sums)
        values.append(x)
    return readout[0] @ x + readout[1], values


def kalman_state(a, b, c, gain, noise, mean, covariance, u, y):
    """The mean of the state after these rows of x⁺ = Ax + Bu + Ke, y = Cx + e, given all of y.

    Every signal is linear in the first state and the noises, so this is one Gaussian conditioning.
    """
    states, outputs = len(a), len(c)
    spread = np.diag(np.concatenate([np.zeros(states), np.tile(noise, len(y))]))
    spread[:states, :states] = covariance
    by_cause, slopes, surprises = np.eye(states, len(spread)), [], []
    for t in range(len(y)):
        own_noise = np.eye(outputs, len(spread), states + t * outputs)
        present = ~np.isnan(y[t])
        slopes.append((c @ by_cause + own_noise)[present])
        surprises.append((y[t] - c @ mean)[present])
        mean, by_cause = a @ mean + b @ u[t], a @ by_cause + gain @ own_noise
    h = np.vstack(slopes)
    weights = np.linalg.solve(h @ spread @ h.T, np.concatenate(surprises))
    return mean + by_cause @ spread @ h.T @ weights


def central_differences(function, point, step=1e-6):
    """The Jacobian, with a column per entry of `point`."""
    shifts = step * np.eye(len(point))
    return np.stack([(function(point + s) - function(point - s)) / (2 * step) for s in shifts], -1)


def coupled_plant(rows, seed, noise=0.0):
    """Two inputs and two outputs, mildly nonlinear, far from zero and of unlike sizes."""
    generator = np.random.default_rng(seed)
    u, y = generator.uniform(-1, 1, (rows, 2)), np.zeros((rows, 2))
    for t in range(1, rows):
        y[t, 0] = 0.6 * y[t - 1, 0] + 0.2 * y[t - 1, 1] + np.tanh(u[t - 1, 0])
        y[t, 1] = 0.5 * y[t - 1, 1] - 0.3 * np.tanh(y[t - 1, 0]) + u[t - 1, 1]
    y += noise * generator.normal(size=y.shape)
    return u * [2, 0.1] + [5, 0], y * [1, 100] + [-3, 1000]


def first_order_plant(rows, seed, noise=0.0):
    """y(t) = 0.8 y(t-1) + u(t-1), with noise on the measurements only."""
    generator = np.random.default_rng(seed)
    u, y = generator.normal(size=rows), np.zeros(rows)
    for t in range(1, rows):
        y[t] = 0.8 * y[t - 1] + u[t - 1]
    return u, y + noise * generator.normal(size=rows)


def lag(u, pole=0.8, delay=1):
    y = np.zeros(len(u))
    for t in range(max(delay, 1), len(u)):
        y[t] = pole * y[t - 1] + (1 - pole) * u[t - delay]
    return y
