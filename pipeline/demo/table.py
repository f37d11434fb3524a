"""Customers, some of whom leave. One row is broken, for the ledger to show."""

from pathlib import Path
from random import Random

FOLLOWS = ()
"""The options that `write` takes."""

_PLANS = {"free": 25, "basic": 0, "pro": -20}


def write(folder: Path) -> None:
    random = Random(0)

    def below(limit: int) -> int:
        return int(random.random() * limit)

    lines = ["joined,age,plan,country,monthly_hours,tickets,churned"]
    for _ in range(4000):
        plan, tenths, tickets = list(_PLANS)[below(3)], below(400), below(6)
        risk = _PLANS[plan] + 12 * tickets - tenths // 4 + below(40)
        joined, age = f"{2020 + below(5)}-{1 + below(12):02}-{1 + below(28):02}", 18 + below(60) if below(50) else ""
        country = ("DE", "FR", "NA", "JP")[below(4)]
        lines.append(f"{joined},{age},{plan},{country},{tenths / 10},{tickets},{'yes' if risk > 15 else 'no'}")
    lines[100] = "2021-03-04,forty,pro,DE,1.5,0,no"
    (folder / "customers.csv").write_bytes("\n".join(lines).encode() + b"\n")
