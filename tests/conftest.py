import os

import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
# The problems are so small that compiling is nearly all of their time. The
# notebooks run with every optimisation.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):  # where the older code generator takes half as long
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
matplotlib.use("Agg")

# No deadline, since an example may have to compile.
settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(autouse=True, scope="module")
def free_programs():
    yield
    # Compiled programs would use up the memory maps that Linux allows a process.
    jax.clear_caches()
