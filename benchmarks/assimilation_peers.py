"""DAPPER's and dynestyx's filters on the twin experiments.

Each function gives a call that returns the analysis means for the data.
"""

import importlib
import os
import tempfile
import warnings
from functools import cache

import dynestyx as dsx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from dynestyx.inference.configs.filter import EKFConfig, EnKFConfig
from dynestyx.inference.integrations.cd_dynamax.discrete_filter import (
    compute_cd_dynamax_discrete_filter,
)
from dynestyx.inference.integrations.cuthbert.discrete_filter import (
    compute_cuthbert_filter,
)
from threadpoolctl import threadpool_limits

from assimilation_problems import KS, LORENZ63, LORENZ96

# The models do not depend on time.
warnings.filterwarnings("ignore", "cd_dynamax discrete-time filters ignore absolute")

DAPPER_MODELS = {
    LORENZ63: "Lorenz63.sakov2012",
    LORENZ96: "Lorenz96.sakov2008",
    KS: "KS.bocquet2019",
}
HALF_WIDTH_PER_RADIUS = 1.82
# Variances that keep dynestyx's extended filter, which has no inflation, on track.
MODEL_NOISE = {LORENZ63: 0.3, LORENZ96: 0.01}


@cache
def _dapper_methods():
    """With no plots, no progress bars, and the fewest statistics that it can keep."""
    # Its import makes folders, and limits BLAS to one thread for the whole process.
    with tempfile.TemporaryDirectory() as folder, threadpool_limits():
        os.environ.update(
            DAPPER_DATA_ROOT=folder, DAPPER_LIVEPLOTTING="no", DAPPER_PROGBAR="no"
        )
        from dapper import da_methods, rc
    rc.comps.error_only, rc.field_summaries = True, []
    return da_methods


def by_dapper(twin, score, values):
    methods = _dapper_methods()
    model = importlib.import_module(f"dapper.mods.{DAPPER_MODELS[twin]}").HMM.copy()
    model.tseq.BurnIn, model.tseq.Ko = 0, len(values) - 1
    if twin is KS:
        # Rounding sets two runs to the start apart, since the model is chaotic.
        model.X0.mu = twin.start()
    shared = {"N": score.members, "infl": score.inflation}
    if score.kind == "extended":
        method = methods.ExtKF(infl=score.inflation)
    elif score.kind == "stochastic":
        method = methods.EnKF("PertObs", **shared)
    elif score.kind == "square-root":
        method = methods.EnKF("Sqrt", rot=score.rotates, **shared)
    else:
        radius = score.radius / HALF_WIDTH_PER_RADIUS
        method = methods.LETKF(loc_rad=radius, rot=score.rotates, **shared)
    unused_truth = np.zeros((model.tseq.K + 1, values.shape[1]))

    def call():
        with threadpool_limits(1):  # as it chooses for itself
            method.assimilate(model, unused_truth, values, liveplots=False)
        return method.stats.mu.a

    return call


def by_dynestyx(twin, score, values):
    """Its compiled core, without the handler that makes a distribution for each time.

    It has no square-root or local transform filter.
    """
    size = values.shape[1]

    def advance(x, u, t_now, t_next):
        return twin.advance(x)

    is_extended, unit = score.kind == "extended", np.eye(size)
    # Its start is at the first data time.
    start = twin.advance(twin.start())
    model = dsx.DynamicalModel(
        initial_condition=dist.MultivariateNormal(start, twin.start_std**2 * unit),
        state_evolution=dsx.GaussianStateEvolution(advance, MODEL_NOISE[twin] * unit)
        if is_extended
        else dsx.DeterministicStateEvolution(advance),
        observation_model=dsx.GaussianObservation(
            lambda x, u, t: x, twin.noise_std**2 * unit
        ),
    )

    @jax.jit
    def run(values, key):
        data = {"obs_times": jnp.asarray(twin.ts), "obs_values": values}
        if is_extended:
            config = EKFConfig(filter_source="cd_dynamax")
            found = compute_cd_dynamax_discrete_filter(model, config, **data)
            return found.filtered_means
        config = EnKFConfig(
            n_particles=score.members,
            inflation_delta=score.inflation - 1,
            ensemble_subspace=2 * score.members < size,  # where it is quicker
            include_predicted_observations=False,
        )
        return compute_cuthbert_filter(model, config, key, **data)[1].mean

    return lambda: run(values, jax.random.key(0))
