# %% [markdown]
# # Priors whose every sample solves the PDE
#
# For a linear system with constant coefficients, `gp.solve_exact` takes the equations and
# some data. It returns a Gaussian process made of exact solutions alone, so it needs no
# grid and no collocation points.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np
from IPython.display import HTML
from matplotlib.animation import FuncAnimation
from numpy import cos, pi, sin

from credax import gp

jax.config.update("jax_enable_x64", True)

t, x, y, z = gp.coordinates("t x y z")
u = gp.unknowns("u")
rng = np.random.default_rng(0)


def check(process, at, truth):
    mean = process.mean(at)
    error = np.linalg.norm(mean - truth) / np.linalg.norm(truth)
    inside = np.mean(abs(mean - truth) <= 1.96 * process.std(at))
    print(f"relative error {error:.1e}, {inside:.0%} of points in the 95% band")


# %% [markdown]
# ## Heat
#
# The algebra comes first. It finds that every solution is a mixture of these exponentials:

# %%
heat = u.d(t) - u.d(x, 2)
gp.general_solution(heat)


# %% [markdown]
# Thirty noisy readings, taken while a hot and a cold spot fade, are enough to recover how
# they began. The thin lines are samples.


# %%
def spots(t, x):
    hot, cold = (np.exp(-((x - place) ** 2) / (4 * t + 2)) for place in (-1, 2))
    return (2 * hot - cold) / np.sqrt(2 * t + 1)


box = gp.Box(t=(0, 2), x=(-5, 5))
ts, xs = rng.uniform(0.2, 2, 30), rng.uniform(-5, 5, 30)
readings = gp.Data(u.at(t=ts, x=xs), spots(ts, xs) + 0.01 * rng.normal(size=30))
process = gp.solve_exact(heat, readings, domain=box)

xs = np.linspace(-5, 5, 300)
ax = process.plot(u, box.at(t=0))
ax.plot(xs, process.sample(jax.random.key(0), u, 5, t=0, x=xs).T, "C0", lw=0.5)
ax.plot(xs, spots(0, xs), "k--", label="truth")
ax.set_title("The start")
ax.legend()
plt.show()
process

# %% [markdown]
# ## Laplace
#
# The boundary of a square is held at sin x and sin y, and is known at 50 random places.
# The doubt is greatest in the gaps between them, and dies away inward.

# %%
along, side = rng.uniform(0, 2 * pi, 50), rng.choice([0, 2 * pi], 50)
xs, ys = np.where(np.arange(50) % 2, [along, side], [side, along])
edge = gp.Data(u.at(x=xs, y=ys), sin(along), noise_std=0)
process = gp.solve_exact(gp.laplace(u, x, y), edge)

ax = process.plot(u, gp.Box(x=(0, 2 * pi), y=(0, 2 * pi)))
ax.plot(xs, ys, "k.", clip_on=False)
plt.show()


# %% [markdown]
# ## A wave from its first three frames
#
# A square membrane with fixed edges is filmed at t = 0, 0.05 and 0.1, and predicted to
# t = 1. Its motion is a sum of few waves, so the sparse process suits it: that learns the
# frequencies themselves.


# %%
def membrane(t, x, y):
    """From sin(4πx) y (1 − y), at rest."""
    return sin(4 * pi * x) * sum(
        8 / (n * pi) ** 3 * sin(n * pi * y) * cos(pi * np.sqrt(16 + n**2) * t)
        for n in range(1, 100, 2)
    )


nodes = np.linspace(0, 1, 21)
frames, film = (gp.grid(t=ts, x=nodes, y=nodes) for ts in (nodes[:3], nodes))
across, along = gp.grid(t=nodes, x=[0, 1], y=nodes), gp.grid(t=nodes, y=[0, 1], x=nodes)
process = gp.solve_exact(
    u.d(t, 2) - gp.laplace(u, x, y),
    gp.Data(u.at(frames), membrane(**frames)),
    gp.Equation(u.at(across), 0),
    gp.Equation(u.at(along), 0),
    sparse=True,
    features=12,
    progress=False,
)
check(process, u.at(film), membrane(**film))

# %%
predicted = np.asarray(process.mean(u.at(film)))
films = {"prediction": predicted, "error": predicted - membrane(**film)}
figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
images = []
for ax, (title, values) in zip(axes, films.items(), strict=True):
    most = abs(values).max()
    style = {"vmin": -most, "vmax": most, "cmap": "RdBu_r", "interpolation": "bicubic"}
    images.append(ax.imshow(values[0].T, origin="lower", extent=(0, 1, 0, 1), **style))
    ax.set(title=title, xlabel="x", ylabel="y")
    figure.colorbar(images[-1])


def show(frame):
    figure.suptitle(f"t = {nodes[frame]:.2f}, {'seen' if frame < 3 else 'predicted'}")
    for image, values in zip(images, films.values(), strict=True):
        image.set_data(values[frame].T)


show(0)
figure.draw_without_rendering()
figure.set_layout_engine("none")  # laid out once, the frames draw faster
with plt.rc_context({"savefig.dpi": 70, "animation.frame_format": "jpeg"}):
    player = HTML(FuncAnimation(figure, show, len(nodes)).to_jshtml(fps=5))
plt.close()
player

# %% [markdown]
# ## Maxwell: the magnetic field from the electric one
#
# Eight equations tie six unknowns together. Their solutions lie on the light cone, with
# two multipliers: the two polarisations.

# %%
E, B = gp.unknowns("Ex Ey Ez"), gp.unknowns("Bx By Bz")


def curl(a, b, c):
    return [c.d(y) - b.d(z), a.d(z) - c.d(x), b.d(x) - a.d(y)]


maxwell = [a.d(x) + b.d(y) + c.d(z) for a, b, c in (E, B)]
maxwell += [b.d(t) + turn for b, turn in zip(B, curl(*E), strict=True)]
maxwell += [e.d(t) - turn for e, turn in zip(E, curl(*B), strict=True)]

solutions = gp.general_solution(maxwell)
solutions.families[0].variety, solutions.multiplicity

# %% [markdown]
# Three plane waves cross, and only E is measured, with noise, at 60 points of space and
# time. The equations supply B. They cannot supply a static magnetic field, which leaves
# no trace in E, so the band stays wide for B itself, and is narrow for its rate of change.

# %%
amplitudes = np.array([(-2, 0, 1), (1, 1, 0), (3, 2, 1)])
vectors = np.array([(1, 0, 2), (0, 0, 1), (-1, 1, 1)])
rates = np.linalg.norm(vectors, axis=1, keepdims=True)
magnetic = np.cross(vectors, amplitudes) / rates

ts, places = rng.uniform(0, 2, 60), rng.uniform(-1, 1, (3, 60))
electric = amplitudes.T @ cos(vectors @ places - rates * ts)
electric += 0.02 * rng.normal(size=electric.shape)
points = dict(zip("xyz", places, strict=True), t=ts)
data = [gp.Data(e.at(points), values) for e, values in zip(E, electric, strict=True)]
process = gp.solve_exact(maxwell, data, sparse=True, progress=False)
print("frequencies:", np.sort(abs(process.exponents["t"].imag)).round(3))
print("true ones:  ", np.sort(rates.ravel()).round(3))

ts, origin = np.linspace(0, 6, 300), gp.Box(t=(0, 6), x=0, y=0, z=0)
truths = magnetic[:, 1] @ cos(rates * ts), -magnetic[:, 1] @ (rates * sin(rates * ts))
figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for ax, field, truth in zip(axes, (B[1], B[1].d(t)), truths, strict=True):
    process.plot(field, origin, ax=ax)
    ax.plot(ts, truth, "k--", label="truth")
    ax.axvspan(0, 2, color="0.93", zorder=0, label="E is measured")
    ax.legend(loc="lower left", fontsize="x-small")
plt.show()
