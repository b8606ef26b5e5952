# %% [markdown]
# # A gallery of PDEs
#
# Nine equations, each written as it stands on paper. None names a time stepper, and
# every `std` includes the error of the grid as well as that of the steps.
#
# `sol.std_parts` tells the two apart. If `"space"` is the larger, refine the grid. If
# `"solver"` is, tighten `rtol`.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from IPython.display import HTML
from numpy import pi
from scipy.optimize import brentq

import credax as cx

jax.config.update("jax_enable_x64", True)


def report(name, sol):
    """Print the largest std from each source."""
    largest = {
        source: max(abs(field).max() for field in jax.tree.leaves(std))
        for source, std in sol.std_parts.items()
    }
    print(f"{name}: space {largest['space']:.1e}, solver {largest['solver']:.1e}")


def check(mean, std, truth):
    error = abs(mean - truth)
    inside = np.mean(error <= 1.96 * std + 1e-14)  # the truth has rounding too
    print(f"largest error {error.max():.1e}, {inside:.0%} of nodes in the 95% band")


# %% [markdown]
# ## Heat
#
# u_t = 0.1 u_xx, with both ends held at zero. A cosine keeps its shape as it cools, which
# gives the true error.
#
# The solver treats this linear equation exactly in time, so its part is only
# rounding. On so smooth a solution, 9 Chebyshev nodes do far better than 33 even ones.


# %%
def heat(t, u, grid, args):
    return 0.1 * grid.laplace(u)


def cooling(t, x):
    return jnp.exp(-0.1 * pi**2 * t / 4) * jnp.cos(pi * x / 2)


grids = {
    "33 even nodes": cx.Grid(x=(-1, 1), points=33),
    "9 Chebyshev nodes": cx.Grid(x=(-1, 1), points=9, method="chebyshev"),
}
_, axes = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for ax, (name, grid) in zip(axes, grids.items(), strict=True):
    equation = cx.PDE(heat, grid, bc=cx.Dirichlet(0.0))
    sol = cx.solve(equation, lambda x: cooling(0, x), np.linspace(0, 5, 11))
    report(name, sol)
    ax.plot(grid.x, sol.std[-1], label="std")
    ax.plot(grid.x, abs(sol.mean[-1] - cooling(5, grid.x)), "k.", label="true error")
    ax.set(xlabel="x", xticks=[-1, 0, 1], title=f"{name}, t = 5")
    ax.ticklabel_format(axis="y", scilimits=(0, 0))
    ax.legend()
plt.show()

# %% [markdown]
# ## Burgers, with a shock
#
# u_t + (u²/2)_x = 0. With no viscosity, a sine breaks at t = 1/π. Finite volumes carry
# the shock without ringing, and the bars are wide only around it. The truth comes from
# following characteristics.

# %%
grid = cx.Grid(x=(0, 2), points=160, periodic=True, method="volumes")
burgers = cx.PDE(lambda t, u, grid, args: -grid.dx(u**2 / 2), grid)
end = 1.5 / pi
sol = cx.solve(burgers, lambda x: 0.5 + jnp.sin(pi * x), [0, 0.25, end])
report("Burgers", sol)


def along_characteristic(x):
    """Seen from a frame that moves at 1/2, the wave is odd and its shock stands at ±1."""
    place = (x - end / 2 + 1) % 2 - 1
    foot = brentq(lambda foot: foot + end * np.sin(pi * foot) - abs(place), 0, 1 - 1e-9)
    return 0.5 + np.sign(place) * np.sin(pi * foot)


exact = np.array([along_characteristic(x) for x in grid.positions()])
check(sol.mean[-1], sol.std[-1], exact)

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
sol.plot(ax=left)
right.semilogy(grid.x, sol.std[-1], label="std")
right.semilogy(
    grid.x, abs(sol.mean[-1] - exact), "k.", markersize=3, label="true error"
)
right.set(xlabel="x", title=f"t = {end:.3f}")
right.legend()
plt.show()

# %% [markdown]
# ## Wave
#
# u_tt = u_xx + u_yy, on a square membrane that is fixed at its rim and let go from rest.
# The state of a `SecondOrder` equation is the pair of height and velocity. A sine series
# gives the true height. The grid slows the wave a little, and near a turning point, as
# here, that shows most in the velocity.

# %%
grid = cx.Grid(x=(0, 1), y=(0, 1), points=33)
acceleration = cx.SecondOrder(lambda t, u, v, grid, args: grid.laplace(u))
wave = cx.PDE(acceleration, grid, bc=cx.Dirichlet(0.0))
height = jnp.sin(4 * pi * grid.x) * grid.y * (1 - grid.y)
sol = cx.solve(wave, (height, jnp.zeros_like(height)), [0, 1])
report("wave", sol)

n = np.arange(1, 400, 2)[:, None, None]
modes = 8 / (pi * n) ** 3 * np.sin(4 * pi * grid.x) * np.sin(pi * n * grid.y)
exact = np.sum(modes * np.cos(pi * np.hypot(4, n)), axis=0)
check(sol.mean[0][-1], sol.std[0][-1], exact)

sol.plot_field(labels=["height", "velocity"])
plt.show()

# %% [markdown]
# ## Korteweg-de Vries, on too coarse a grid
#
# u_t + (3u²)_x + u_xxx = 0. Two solitons travel right, the taller one faster. A periodic
# grid uses Fourier modes by default.
#
# 40 nodes are too few for these peaks, and the bars say so: they are wide, and hold the
# answer from 240 nodes nearly everywhere. On that grid the steps limit the accuracy.


# %%
def kdv(t, u, grid, args):
    return -grid.dx(3 * u**2) - grid.dx(u, 3)


def solitons(x):
    """With their periodic images, since a tail cut at the edge would leave a jump."""
    return sum(
        speed / 2 / jnp.cosh(speed**0.5 * (x - place + image) / 2) ** 2
        for speed, place in ((1, -20), (0.5, 5))
        for image in (-60, 0, 60)
    )


grids = [cx.Grid(x=(-30, 30), points=points, periodic=True) for points in (40, 240)]
coarse, fine = (cx.solve(cx.PDE(kdv, grid), solitons, [0, 20]) for grid in grids)
report("40 nodes", coarse)
report("240 nodes", fine)
check(coarse.mean[-1], coarse.std[-1], fine.mean[-1, ::6])

_, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
bars = 1.96 * coarse.std[-1]
ax.errorbar(grids[0].x, coarse.mean[-1], bars, fmt=".", label="40 nodes, 95% bars")
ax.plot(grids[1].x, fine.mean[-1], "k", linewidth=1, label="240 nodes")
ax.set(xlabel="x", ylabel="u", title="t = 20")
ax.legend()
plt.show()

# %% [markdown]
# ## Kuramoto-Sivashinsky
#
# u_t + (u²/2)_x + u_xx + u_xxxx = 0 is stiff and chaotic. The std grows by orders of
# magnitude as the smooth start breaks up. Nearly all of it is the solver's, so more nodes
# would not help.


# %%
def flame(t, u, grid, args):
    return -grid.dx(u**2 / 2) - grid.dx(u, 2) - grid.dx(u, 4)


grid = cx.Grid(x=(0, 32 * pi), points=256, periodic=True)
start = jnp.cos(grid.x / 16) * (1 + jnp.sin(grid.x / 16))
sol = cx.solve(cx.PDE(flame, grid), start, np.linspace(0, 100, 201))
report("Kuramoto-Sivashinsky", sol)
sol.plot_field()
plt.show()

# %% [markdown]
# ## Nonlinear Schrödinger
#
# u_t = i u_xx / 2 + i |u|² u. A complex start makes a complex field. This pulse focuses
# to a narrow peak near t = π/4 and spreads again, keeping its mass, the integral of |u|².
#
# The start has a slight kink where the ends meet. That sends fine ripples over the whole
# box, so the std is as large far from the pulse as within it.


# %%
def schrodinger(t, u, grid, args):
    return 0.5j * grid.laplace(u) + 1j * abs(u) ** 2 * u


grid = cx.Grid(x=(-5, 5), points=256, periodic=True)
ts = np.linspace(0, pi / 2, 101)
sol = cx.solve(cx.PDE(schrodinger, grid), lambda x: 2 / jnp.cosh(x) + 0j, ts)
report("Schrödinger", sol)
mass = grid.integrate(abs(sol.mean) ** 2)
print(f"relative drift of the mass: {abs(mass / mass[0] - 1).max():.1e}")
sol.plot_field()
plt.show()

# %% [markdown]
# ## Allen-Cahn
#
# u_t = ε² (u_xx + u_yy) + u - u³, with ε = 0.2 passed as `args`. A disc of one phase
# shrinks inside the other.


# %%
def allen_cahn(t, u, grid, epsilon):
    return epsilon**2 * grid.laplace(u) + u - u**3


def disc(x, y):
    return jnp.tanh((jnp.hypot(x - pi, y - pi) - 2) / (0.2 * 2**0.5))


grid = cx.Grid(x=(0, 2 * pi), y=(0, 2 * pi), points=64, periodic=True)
sol = cx.solve(cx.PDE(allen_cahn, grid), disc, np.linspace(0, 40, 21), 0.2)
report("Allen-Cahn", sol)
sol.plot_field()
plt.show()

# %% [markdown]
# `to_xarray` names the axes. As ε goes to zero the rim moves by its curvature, and the
# disc loses area at the steady rate 2πε². At this ε that is already close.

# %%
data = sol.to_xarray()
print(data)

area = ((1 - data.u) / 2).mean(["x", "y"]) * (2 * pi) ** 2
_, ax = plt.subplots(figsize=(5, 3), layout="constrained")
ax.plot(data.t, 4 * pi - 2 * pi * 0.2**2 * data.t, label="motion by curvature")
area.plot.line("k.", ax=ax, label="solution")
ax.set(ylabel="area of the disc")
ax.legend()
plt.show()

# %% [markdown]
# ## Gray-Scott
#
# u_t = 0.00002 Δu - uv² + 0.04 (1 - u) and v_t = 0.00001 Δv + uv² - 0.1 v. A system is
# any pytree of fields, here a dictionary, whose keys name the pictures. One seed grows
# into a maze of stripes.


# %%
def gray_scott(t, fields, grid, args):
    u, v = fields["u"], fields["v"]
    return {
        "u": 2e-5 * grid.laplace(u) - u * v**2 + 0.04 * (1 - u),
        "v": 1e-5 * grid.laplace(v) + u * v**2 - 0.1 * v,
    }


def spot(x, y, sharpness):
    return jnp.exp(-sharpness * (x**2 + y**2))


def seed(x, y):
    return {"u": 1 - spot(x + 0.05, y + 0.02, 80), "v": spot(x - 0.05, y - 0.02, 80)}


grid = cx.Grid(x=(-0.5, 0.5), y=(-0.5, 0.5), points=96, periodic=True)
sol = cx.solve(cx.PDE(gray_scott, grid), seed, [0, 2000], rtol=1e-4)
report("Gray-Scott", sol)
sol.plot_field()
plt.show()

# %% [markdown]
# ## Navier-Stokes, in vorticity form
#
# ω_t = ψ_x ω_y - ψ_y ω_x + Δω / 500, where the stream function ψ solves Δψ = -ω. Two
# vortices of the same sign circle each other and merge.
#
# `animate` makes a frame for each save time; `movie.save("vortices.gif")` would write
# them to a file.


# %%
def navier_stokes(t, w, grid, args):
    psi = -grid.inverse_laplace(w)
    return grid.dx(psi) * grid.dy(w) - grid.dy(psi) * grid.dx(w) + grid.laplace(w) / 500


def vortices(x, y):
    """A periodic flow has no net vorticity, hence the constant."""
    return spot(x - pi / 4, y, pi) + spot(x + pi / 4, y, pi) - 0.5 / pi**2


grid = cx.Grid(x=(-pi, pi), y=(-pi, pi), points=96, periodic=True)
sol = cx.solve(cx.PDE(navier_stokes, grid), vortices, np.linspace(0, 20, 11))
report("Navier-Stokes", sol)

movie = sol.animate(labels=["vorticity"], fps=3)
with plt.rc_context({"savefig.dpi": 70, "animation.frame_format": "jpeg"}):
    player = HTML(movie.to_jshtml())
plt.close()
player
