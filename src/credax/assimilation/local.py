"""The local ensemble filter, in which each place heeds only the sensors near it."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import ArrayLike

from credax.assimilation.analysis import Mixing, analyse
from credax.assimilation.ensemble import EnKF, Update
from credax.assimilation.neighbours import Neighbours
from credax.gauss.roots import safe_sqrt
from credax.gauss.spread import Spread
from credax.infer.filtering import Setting
from credax.infer.places import Places
from credax.infer.system import System

# By default, the data near a place may fix this share of the members' directions.
ROOM = 0.2


class LocalEnKF(EnKF):
    """The local ensemble transform filter of Hunt, Kostelich and Szunyogh (2007).

    Its time and memory are linear in the size of the state. Distances are those of a PDE's
    grid. Any other state is taken as an array whose axes wrap around, with its entries one
    apart. A sensor lies where the entries are that it depends on.

    Args:
        members: The size of the ensemble.
        radius: The half-width of Gaspari and Cohn's weights, which vanish at twice this
            distance. By default it shrinks wherever the sensors within it tell more
            than the members can hold.
        inflation: As in `EnKF`, like `square_root`, `lag`, `substeps` and `mesh`.
    """

    radius: float | None = eqx.field(static=True)
    neighbours: Neighbours | None

    def __init__(
        self,
        members: int = 20,
        radius: float | None = None,
        inflation: ArrayLike | None = None,
        *,
        square_root: bool = True,
        lag: int | None = None,
        substeps: int = 2,
        mesh: Mesh | None = None,
    ) -> None:
        super().__init__(
            members,
            inflation,
            square_root=square_root,
            lag=lag,
            substeps=substeps,
            mesh=mesh,
        )
        if radius is not None and not 0 < radius < np.inf:
            raise ValueError(f"`radius` must be a positive distance, not {radius!r}.")
        self.radius, self.neighbours = radius and float(radius), None

    def located(self, system: System, places: Callable[[], Places]) -> Self:
        return self._with(Neighbours.of(system, places(), self.radius, self.members))

    def unlocated(self) -> Self:
        return self._with(None)

    def prepared(self, setting: Setting) -> Self:
        if isinstance(setting.noise, Spread) and setting.noise.cov is not None:
            raise ValueError("LocalEnKF needs independent sensors. Give `noise_std`.")
        return super().prepared(setting)

    def _with(self, found: Neighbours | None) -> Self:
        return eqx.tree_at(
            lambda x: x.neighbours, self, found, is_leaf=lambda x: x is None
        )

    def update(self, spread: Array, surprises: Array) -> Update:
        assert self.neighbours is not None
        entries, sensors, distances, unplaced, back, rank = self.neighbours
        by_sensor, surprise = spread.T, surprises.T
        variance = 1 + jnp.sum(spread**2, axis=0)

        def block(near: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, distance = near
            if self.radius is None:
                telling = jnp.sum(gaspari_cohn(distance) * (1 - 1 / variance[rows]))
                crowding = jnp.maximum(telling / (ROOM * self.members), 1)
                distance *= crowding ** (1 / rank)
            weights = safe_sqrt(gaspari_cohn(distance)).astype(spread.dtype)[:, None]
            seen = weights * by_sensor[rows], weights * surprise[rows]
            found = analyse(seen[0].T, seen[1].T, is_local=True)
            return found.mixing.left, found.freedom

        batch = max(2**17 // (self.members * max(sensors.shape[1], self.members)), 1)
        lefts, freedom = jax.lax.map(block, (sensors, distances), batch_size=batch)
        # What has no place, such as a parameter, takes the mean of the local updates.
        shares = freedom / jnp.where(freedom.any(), freedom.sum(), 1)
        common = jnp.tensordot(shares, lefts, 1)

        def apply(stack: Array) -> Array:
            blocks = jnp.moveaxis(stack[..., entries], -2, 0)
            mixed = jax.vmap(lambda left, x: Mixing(left, None).apply(x))(lefts, blocks)
            placed = jnp.moveaxis(mixed, 0, -2).reshape(*stack.shape[:-1], -1)
            rest = Mixing(common, None).apply(stack[..., unplaced])
            return jnp.concatenate([placed, rest], axis=-1)[..., back]

        # The ensemble's own covariance between distant sensors is noise, so each is alone.
        misfit = jnp.sum(surprises.mean(axis=0) ** 2 / variance)
        each = jnp.repeat(freedom, entries.shape[1])
        each = jnp.concatenate([each, jnp.full(len(unplaced), shares @ freedom)])
        return Update(apply, misfit, jnp.log(variance).sum(), each[back])


def gaspari_cohn(distance: Array) -> Array:
    """Their equation 4.10 (1999), of the distance over the half-width."""
    near, far = jnp.minimum(distance, 1), jnp.clip(distance, 1, 2)
    inner = 1 + near**2 * (-5 / 3 + near * (5 / 8 + near * (1 / 2 - near / 4)))
    outer = (2 - far) ** 4 * (far**2 + 2 * far - 1 / 2) / (12 * far)
    return jnp.where(distance < 1, inner, outer)
