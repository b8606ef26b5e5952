"""Neural networks: as unknown terms of an equation, and as its solution."""

from credax.neural.dynamics import Learned, learn
from credax.neural.fbsde import FBSDESolution, solve_fbsde
from credax.neural.network import Network
from credax.neural.pinn import PINN

__all__ = ["PINN", "FBSDESolution", "Learned", "Network", "learn", "solve_fbsde"]
