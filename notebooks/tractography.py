# %% [markdown]
# # Brain tracts with error bars
#
# Water diffuses fastest along nerve fibres. With a diffusion tensor D in each voxel, a
# tract between two points is the shortest path under the metric D⁻¹. The tensors come
# from a noisy scan, so the tract is uncertain, and `cx.geodesic` says by how much.

# %%
import itertools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from dipy.core.gradients import gradient_table
from dipy.data import get_fnames
from dipy.io.image import load_nifti_data
from dipy.reconst.dti import TensorModel
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

import credax as cx

jax.config.update("jax_enable_x64", True)
key, rng = jax.random.key(0), np.random.default_rng(0)

image, b_values, b_vectors = get_fnames(name="small_64D")
gradients = gradient_table(
    np.loadtxt(b_values), bvecs=np.nan_to_num(np.loadtxt(b_vectors))
)
model = TensorModel(gradients)

# %% [markdown]
# ## From a scan to an uncertain metric
#
# dipy fits the tensors, and a wild bootstrap of its residuals gives their errors. Each
# voxel's metric is kept as L Lᵀ, with the logarithm of L's diagonal, so that any value
# of the six numbers is a valid metric. Gaussian weights make it smooth between voxels.

# %%
LOWER = np.tril_indices(3)


def factors(scan):
    fit = model.fit(scan)
    speeds = np.clip(1e3 * fit.evals, 0.05, None)  # noise makes some negative
    root = np.linalg.cholesky((fit.evecs / speeds[..., None, :]) @ fit.evecs.mT)
    root[..., range(3), range(3)] = np.log(root[..., range(3), range(3)])
    return root[..., *LOWER]


def uncertain_factors(scan):
    fitted = model.fit(scan).predict(gradients, S0=np.maximum(scan[..., 0], 1))
    signs = rng.choice([-1, 1], (12, *scan.shape))
    redrawn = factors(fitted + signs * (scan - fitted))
    return cx.Gaussian(factors(scan), std=redrawn.std(axis=0, ddof=1))


def metric(x, field):
    for place, size in zip(x, field.shape, strict=False):
        weights = jax.nn.softmax(-((place - jnp.arange(size)) ** 2) / (2 * 0.6**2))
        field = jnp.tensordot(weights, field, 1)
    a, b, c, d, e, f = field
    root = jnp.array([[jnp.exp(a), 0, 0], [b, jnp.exp(c), 0], [d, e, jnp.exp(f)]])
    return root @ root.T


def tract(field, start, end):
    rule = cx.Samples(24, key)
    return cx.geodesic(
        metric, start, end, field, propagation=rule, rtol=1e-3, max_steps=40
    )


# %% [markdown]
# ## The rival: Dijkstra on the voxel graph
#
# Each voxel is joined to its 26 neighbours, and an edge is as long as the metric says.


# %%
def voxel_path(field, start, end):
    shape = field.shape[:3]
    voxels = np.indices(shape).reshape(3, -1).T
    matrices = np.asarray(jax.jit(jax.vmap(metric, (0, None)))(1.0 * voxels, field))
    edges = []
    for step in itertools.product([-1, 0, 1], repeat=3):
        here = np.flatnonzero(
            ((voxels + step >= 0) & (voxels + step < shape)).all(axis=1)
        )
        there = np.ravel_multi_index((voxels[here] + step).T, shape)
        lengths = np.sqrt(matrices @ step @ step)
        edges.append(((lengths[here] + lengths[there]) / 2, here, there))
    lengths, *ends = map(np.concatenate, zip(*edges, strict=True))
    first, last = (np.ravel_multi_index(x, shape) for x in (start, end))
    totals, before = dijkstra(
        coo_array((lengths, ends)).tocsr(), indices=first, return_predecessors=True
    )
    path = [last]
    while path[-1] != first:
        path.append(before[path[-1]])
    return voxels[path], totals[last]


def draw(ax, path, voxels, axes=(0, 1)):
    for sample in path.sample(key, 12):
        ax.plot(*sample[:, axes].T, color="C0", alpha=0.3, lw=0.8)
    ax.plot(*path.mean[:, axes].T, color="C0", label="geodesic, with samples")
    ax.plot(*voxels[:, axes].T, "o-", color="C1", ms=3, label="Dijkstra")
    ax.set(xlabel=f"voxel {'xyz'[axes[0]]}", ylabel=f"voxel {'xyz'[axes[1]]}", aspect=1)


# %% [markdown]
# ## A real scan
#
# dipy ships a 2 cm cube of a human brain, with 64 directions. It is too small for a
# named tract, so this one crosses it from side to side.

# %%
scan = load_nifti_data(image).astype(float)
field, start, end = uncertain_factors(scan), (1, 1, 5), (8, 8, 5)
path = tract(field, start, end)
voxels, total = voxel_path(field.mean, start, end)
print(f"Length {path.length.mean:.2f} ± {path.length.std:.2f}; by Dijkstra {total:.2f}")

figure, panels = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
anisotropy = model.fit(scan).fa
for ax, axes, hidden in zip(panels, [(0, 1), (0, 2)], [2, 1], strict=True):
    ax.imshow(anisotropy.mean(axis=hidden).T, origin="lower", cmap="Greys", vmax=1.2)
    draw(ax, path, voxels, axes)
panels[0].legend()
figure.suptitle("A real scan from two sides; darker is more anisotropic")
plt.show()

# %% [markdown]
# ## A curved bundle, at three levels of noise
#
# The fibres follow circles, and the bundle is about four voxels thick. The tract runs
# where an arc's length, radius / √diffusivity, is least, so it is known exactly.

# %%
CENTRE, RADIUS = 1, 7
start, end = (CENTRE + RADIUS, CENTRE, 5), (CENTRE, CENTRE + RADIUS, 5)


def bundle(noise):
    """A scan with Rician noise, as a share of the unweighted signal."""
    x, y, _ = np.indices((10, 10, 10)) - CENTRE
    radius = np.maximum(np.hypot(x, y), 1)
    along = np.stack([-y, x, 0 * x], axis=-1) / radius[..., None]
    slow, extra, away = 0.3e-3, 1.4e-3, radius - RADIUS
    profile = np.exp(-(away**2) / 8 + away * 2 * (slow + extra) / (extra * RADIUS))
    rates = slow + extra * profile[..., None] * (along @ gradients.bvecs.T) ** 2
    clean = np.exp(-gradients.bvals * rates)
    return abs(clean + noise * (rng.normal(size=(*clean.shape, 2)) @ [1, 1j]))


figure, panels = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
for ax, noise in zip(panels, [0.02, 0.05, 0.12], strict=True):
    field = uncertain_factors(bundle(noise))
    path = tract(field, start, end)
    arc = RADIUS * np.exp(1j * np.linspace(0, np.pi / 2))
    ax.plot(CENTRE + arc.real, CENTRE + arc.imag, "k--", lw=1, label="exact")
    draw(ax, path, voxel_path(field.mean, start, end)[0])
    spread = np.linalg.norm(path.std[50])
    ax.set_title(f"Noise {noise:.0%}: spread {spread:.2f} voxels")
panels[0].legend(loc="lower left")
plt.show()

# %% [markdown]
# Dijkstra's path can only take 26 directions and has no error bar. The geodesic is
# smooth, and its spread grows with the noise.
