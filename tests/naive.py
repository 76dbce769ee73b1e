"""Slow, obvious versions of the fast code, to test it against."""

import numpy as np
from scipy.spatial.distance import cdist


def hausdorff(a, b, distance):
    between = cdist(a, b)
    nearest = np.concatenate([between.min(axis=1), between.min(axis=0)])
    return {"average": np.mean, "max": np.max, "min": np.min}[distance](nearest)


def hausdorff_matrix(bags, others, distance):
    return np.array([[hausdorff(a, b, distance) for b in others] for a in bags])


def glocal_objective(x, y, known, groups, p, u, v, w, z):
    """The objective as it is printed, on whole matrices: x is d×n, y and known l×n, v k×n."""
    n = x.shape[1]
    f = u @ w.T @ x
    total = (
        np.sum((known * (y - u @ v)) ** 2) + p.latent * np.sum((v - w.T @ x) ** 2) + p.factor * np.sum(v**2)
    )
    for m, z_m in enumerate(z):
        own = groups == m
        total += p.global_ * own.mean() * np.sum((z_m.T @ f) ** 2) + p.local * np.sum(
            (z_m.T @ f[:, own]) ** 2
        )
    return total / n + p.factor * np.sum(u**2) + p.ridge * np.sum(w**2)


def best_v(x, y, known, p, u, w):
    columns = []
    for i in range(x.shape[1]):
        seen = u[known[:, i]]
        matrix = seen.T @ seen + (p.latent + p.factor) * np.eye(u.shape[1])
        columns.append(np.linalg.solve(matrix, seen.T @ y[known[:, i], i] + p.latent * w.T @ x[:, i]))
    return np.array(columns).T


def glocal(x, y, known, groups, p, u, z, rounds):
    """Plain alternating minimisation, with each step solved exactly as one dense system. Returns U Wᵀ."""
    (d, n), (labels, k) = x.shape, u.shape
    w, z = np.zeros((d, k)), z.copy()
    own = [x[:, groups == m] for m in range(len(z))]
    spread = [(p.global_ * x_m.shape[1] / n * x @ x.T + p.local * x_m @ x_m.T) / n for x_m in own]
    for _ in range(rounds):
        v = best_v(x, y, known, p, u, w)
        system = np.kron(p.latent * x @ x.T / n + p.ridge * np.eye(d), np.eye(k))
        system += sum(np.kron(s, u.T @ z_m @ z_m.T @ u) for s, z_m in zip(spread, z, strict=True))
        w = np.linalg.solve(system, (p.latent * x @ v.T / n).ravel()).reshape(d, k)

        system = p.factor * np.eye(labels * k)
        system += sum(np.kron(z_m @ z_m.T, w.T @ s @ w) for s, z_m in zip(spread, z, strict=True))
        for j in range(labels):
            system[j * k : (j + 1) * k, j * k : (j + 1) * k] += (v * known[j]) @ v.T / n
        u = np.linalg.solve(system, ((known * y) @ v.T / n).ravel()).reshape(labels, k)

        for s, z_m in zip(spread, z, strict=True):
            c = u @ w.T @ s @ w @ u.T
            for j in range(labels):
                pull = c[j, j] * z_m[j] - c[j] @ z_m
                z_m[j] = pull / np.linalg.norm(pull)
    return u @ w.T
