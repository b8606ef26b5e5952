"""Several devices and processes, each in an interpreter of its own."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

import credax as cx

SCRIPT = [sys.executable, Path(__file__).with_name("sharded_runs.py")]


def assert_all_pass(*commands):
    running = [subprocess.Popen(x, stderr=subprocess.PIPE, text=True) for x in commands]
    try:
        for process in running:
            _, errors = process.communicate(timeout=300)
            assert process.returncode == 0, errors
    finally:
        for process in running:
            process.kill()


def in_two_processes(*names):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    assert_all_pass(*([*SCRIPT, address, rank, *names] for rank in "01"))


def test_two_processes_solve_as_one():
    in_two_processes("solves")


@pytest.mark.slow
def test_two_processes_filter_as_one():
    in_two_processes("subjects", "members")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["solves", "subjects", "members", "chains"])
def test_two_devices_equal_one(name):
    assert_all_pass([*SCRIPT, name])


def test_a_mesh_must_be_one():
    with pytest.raises(ValueError, match="`mesh` must be"):
        cx.EnKF(mesh=2)


def test_importing_leaves_numpyro_until_it_is_needed_even_under_jit():
    program = """
import sys, jax, credax as cx
assert "numpyro" not in sys.modules
like = lambda k: cx.log_likelihood(lambda t, y, k: -k * y, 1.0, cx.Observations([1], [0], 1), k)
assert jax.jit(like)(1.0) == like(1.0)
assert all(getattr(cx, name) for name in dir(cx))
"""
    assert_all_pass([sys.executable, "-c", program])
