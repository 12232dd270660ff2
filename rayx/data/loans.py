"""Made-up loan applications, for the demo and the manual."""

import numpy as np
import pandas as pd

_JOBS = ("care", "retail", "office", "transport", "building")


def synthetic_loans(count: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """The `outcome` depends on income, debt and age, and on luck. It does not depend on `sex`,
    but the women here earn less and have other jobs, so an accurate model selects fewer.
    """
    random = np.random.default_rng(seed)
    woman = random.random(count) < 0.45
    loans = pd.DataFrame(
        {
            "applicant": [f"A{number:05d}" for number in range(count)],
            "sex": np.where(woman, "woman", "man"),
            "job": np.take(_JOBS, random.binomial(4, np.where(woman, 0.25, 0.7))),
            "age": random.integers(19, 70, count),
            "income": random.lognormal(10.5 - 0.25 * woman, 0.4).round(-2),
            "debt": random.lognormal(9, 0.8, count).round(-2) + 100,
        }
    )
    odds = (loans.income / 33_000) ** 4 * (8_000 / loans.debt) * np.exp((loans.age - 45) / 30)
    repaid = random.random(count) < odds / (1 + odds)
    return loans.assign(outcome=np.where(repaid, "repaid", "defaulted"))
