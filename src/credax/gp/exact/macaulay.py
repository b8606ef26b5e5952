"""Macaulay2's `solvePDE`, run as a subprocess. Only numbers and our own names reach it."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from sympy import I, Rational
from sympy.polys.groebnertools import groebner

from credax.gp.exact.multipliers import Matrix, Multiplier, Polynomial

# A polynomial comes back as JSON: its terms, each [powers, numerator, denominator].
SCRIPT = """
needsPackage "NoetherianOperators";
R = QQ[{variables}];
plain = f -> apply(listForm f, (e, c) -> {{e, numerator c, denominator c}});
nested = f -> apply(listForm f, (e, c) -> {{e, plain c}});
found = apply(solvePDE image transpose matrix(R, {rows}), part -> {{
    apply(first entries gens part#0, plain),
    apply(part#1, m -> apply(flatten entries m, nested))}});
print replace("[}}]", "]", replace("[{{]", "[", toString found));
"""


def solve_pde(
    matrix: Matrix, time_limit: float
) -> list[tuple[list[Polynomial], list[Multiplier]]]:
    """The prime ideals, each with its multipliers."""
    ring, width = matrix[0][0].ring, len(matrix[0])
    size, rows = ring.ngens, [[_text(entry) for entry in row] for row in matrix]
    names = [f"s{axis}" for axis in range(size)]
    if ring.domain.is_QQ_I:
        # Macaulay2 decomposes over the rationals, so i is one more variable.
        names.append("j")
        rows += [
            ["j^2+1" if a == b else "0" for a in range(width)] for b in range(width)
        ]
    listed = "{" + ",".join("{" + ",".join(row) + "}" for row in rows) + "}"
    answer = _run(SCRIPT.format(variables=",".join(names), rows=listed), time_limit)

    def polynomial(terms: list) -> Polynomial:
        return sum(
            (
                ring({tuple(powers[:size]): Rational(p, q) * I ** sum(powers[size:])})
                for powers, p, q in terms
            ),
            ring.zero,
        )

    def multiplier(entries: list) -> Multiplier:
        return {
            (tuple(powers[:size]), unknown): polynomial(terms)
            for unknown, entry in enumerate(entries)
            for powers, terms in entry
            if not any(powers[size:])
        }

    return [
        (
            groebner([p for p in map(polynomial, prime) if p], ring),
            [multiplier(entries) for entries in found],
        )
        for prime, found in answer
    ]


def _text(polynomial: Polynomial) -> str:
    terms = ["0"]
    for powers, number in polynomial.terms():
        real, imaginary = polynomial.ring.domain.to_sympy(number).as_real_imag()
        factor = f"({real}+({imaginary})*j)" if imaginary else f"({real})"
        terms.append(factor + "".join(f"*s{i}^{p}" for i, p in enumerate(powers)))
    return "+".join(terms)


def _run(script: str, time_limit: float) -> Any:
    program = shutil.which("M2")
    if program is None:
        raise RuntimeError(
            "Finding all solutions of this system needs Macaulay2, and its program `M2` "
            "is not on PATH. Install it: on Debian or Ubuntu, `apt-get install "
            "macaulay2`; elsewhere, see https://macaulay2.com."
        )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "system.m2").write_text(script, encoding="ascii")
        try:
            run = subprocess.run(
                [program, "--script", "system.m2"],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=time_limit,
                check=True,
            )
            return json.loads(run.stdout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(
                f"Macaulay2 did not decompose this system in {time_limit:g} s. Raise "
                "`time_limit`, or give the equations as information to `gp.GP`."
            ) from None
        except subprocess.CalledProcessError as error:
            raise RuntimeError(f"Macaulay2 failed: {error.stderr[-500:]}") from None
        except json.JSONDecodeError as error:
            raise RuntimeError(f"Macaulay2 answered {error.doc[:500]!r}.") from None
