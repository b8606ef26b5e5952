"""Neural networks: as unknown terms of an equation, and as its solution."""

from credax.neural.network import Network

__all__ = ["Network"]
