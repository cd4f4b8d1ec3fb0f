"""Ordinary studies that simple tests get wrong: dropouts, families, sites, skew and small groups."""

from dataclasses import dataclass

import numpy as np

from benchmarks.validity.designs import (
    FEATURES,
    PERMUTATIONS,
    Model,
    autocorrelated,
    column,
    in_group,
    noise,
    noisier,
    people,
    per_subject,
    repeated,
    visits,
)


@dataclass
class Dropouts:
    """At each visit this share leave for good, mostly those whose last values were high."""

    table: object
    formula: str
    term: str
    errors: object
    effect: object
    leaving: object = 0.3  # It may also be a share for each subject.
    contrast: int = 0
    completers_only: bool = False
    permutations: int = PERMUTATIONS

    def __call__(self, rng, planted):
        table = self.table
        values = self.errors(rng, table)
        # Dropping out goes with the first feature, which a tenth of the others resemble.
        values[:, 1:5] = 0.8 * values[:, :1] + 0.6 * values[:, 1:5]
        first = values[:, 0].reshape(table["sub"].nunique(), -1)
        urge = first / first.std(axis=0) + 0.5 * rng.standard_normal(first.shape)
        leaves = urge.argsort(axis=0).argsort(axis=0) >= len(first) * (1 - np.reshape(self.leaving, (-1, 1)))
        gone = np.cumsum(leaves, axis=1) - leaves > 0
        if self.completers_only:
            gone |= gone[:, -1:]
        kept = ~gone.ravel()
        model = Model(
            table[kept],
            self.formula,
            self.term,
            lambda *_: values[kept],
            self.effect,
            self.contrast,
            self.permutations,
        )
        return model(rng, planted)


def lognormal(rng, table):
    return rng.lognormal(0, 1, (len(table), FEATURES))


def skew_2(rng, table):
    return rng.exponential(size=(len(table), FEATURES)) - 1


def partly_skewed(rng, table):
    return np.where(np.arange(FEATURES) >= 0.9 * FEATURES, skew_2(rng, table), noise(rng, table))


def skewed_and_noisier(rng, table):
    return skew_2(rng, table) * np.where(column(table["group"] == "a"), 2, 1)


def nested(rng, table):
    shared = 0.4 * per_subject(rng, table, "site") + 0.6 * per_subject(rng, table, "family")
    return shared + 0.6 * per_subject(rng, table) + 0.6 * noise(rng, table)


def changing_together(rng, table):
    """Relatives also share part of their change."""
    return nested(rng, table) + 0.4 * per_subject(
        rng, table.assign(own=table["family"] + table["ses"]), "own"
    )


def by_site(rng, table):
    return noise(rng, table) + 0.4 * per_subject(rng, table, "site")


def own_slopes(rng, table):
    return (
        0.7 * noise(rng, table)
        + per_subject(rng, table)
        + column(table["months"]) / 16 * per_subject(rng, table)
    )


def equally_alike(rng, table):
    return 0.7 * (noise(rng, table) + per_subject(rng, table))


def fanning_out(rng, table):
    return equally_alike(rng, table) * np.where(column(table["ses"] == "2"), 1.5, 1)


def noisier_visits(rng, table):
    return noisier(3)(rng, table) + per_subject(rng, table)


def skewed_visits(rng, table):
    return skew_2(rng, table) * np.where(column(table["ses"] == "2"), 2, 1) + per_subject(rng, table)


def at_visit(size, name):
    return lambda table: size * (table["ses"] == name)


def treated(size, name):
    return lambda table: in_group(size)(table) * (table["ses"] == name)


def in_families(table, size, sites):
    family = np.arange(len(table)) // size
    return table.assign(family=family.astype(str), site=(family % sites).astype(str))


def at_sites(table, count):
    return table.assign(site=np.random.default_rng(count).integers(count, size=len(table)).astype(str))


def with_gaps(table, share):
    return table[(table["ses"] == "1") | (np.random.default_rng(0).random(len(table)) > share)]


TWICE = visits(people(50, 50), "ses", list("12"))
THRICE = visits(people(40, 40), "ses", list("123"))
MONTHS = visits(people(30, 30), "months", [0.0, 6, 12, 18])
TRIAL = with_gaps(visits(in_families(people(18, 18), 3, 3), "ses", list("123")), 0.22)
COHORT = with_gaps(visits(in_families(people(60, 60), 2, 8), "ses", list("12")), 0.3)
LARGE_FAMILIES = with_gaps(visits(in_families(people(60, 60), 4, 8), "ses", list("12")), 0.3)
LOPSIDED = people(30, 30).assign(dose=np.random.default_rng(0).lognormal(0, 1, 60))
WHOLE_SITES = people(40, 40).assign(site=(np.arange(80) // 10).astype(str))
LARGE_SITES = people(120, 120).assign(site=(np.arange(240) // 15).astype(str))
NESTING = "group * ses + age + (1|site/family)"

# The variances are equal in these, so their power is also compared with that of the model's own errors.
EQUAL = {
    "A covariate in 60 people": Model(
        people(30, 30), "age + group", "age", noise, lambda t: 0.055 * t["age"]
    ),
    "8 against 32": Model(people(8, 32), "group", "group", noise, in_group(1.5)),
    "A lognormal covariate": Model(LOPSIDED, "dose", "dose", noise, lambda t: 0.45 * t["dose"]),
    "Three groups, any contrast": Model(people(15, 15, 15), "group", "group", noise, in_group(1.4), 1),
    "Four groups of 6 to 24, any contrast": Model(
        people(6, 12, 18, 24), "group", "group", noise, in_group(2), 3
    ),
    "One patient against 39": Model(people(1, 39), "group + age", "group", noise, in_group(4.5)),
    "5 against 40": Model(people(5, 40), "group", "group", noise, in_group(2)),
    "Families within 8 sites, with dropouts: `group`": Model(
        COHORT, NESTING, "group", nested, in_group(0.75)
    ),
    "... `group:ses`": Model(COHORT, NESTING, "group:ses", nested, treated(0.7, "2")),
    "Random slopes that the formula names": Model(
        MONTHS, "group * months + (1 + months|sub)", "months", own_slopes, lambda t: 0.04 * t["months"]
    ),
    "240 people at 60 sites, as a random term": Model(
        at_sites(people(120, 120), 60), "group + age + (1|site)", "group", by_site, in_group(0.5)
    ),
}
CASES = EQUAL | {
    "Two visits, and 30% leave, mostly after a high value": Dropouts(
        TWICE, "ses", "ses", equally_alike, at_visit(0.45, "2")
    ),
    "... 10% of one arm and 45% of the other": Dropouts(
        TWICE, "group * ses", "group:ses", equally_alike, treated(0.9, "2"), np.repeat([0.1, 0.45], 50)
    ),
    "... with a wider spread at the second visit": Dropouts(
        TWICE, "ses", "ses", fanning_out, at_visit(0.6, "2")
    ),
    "... three visits with AR(0.7) errors": Dropouts(
        THRICE, "ses", "ses", autocorrelated, at_visit(0.6, "3"), 0.2, 2
    ),
    "... four visits with random slopes": Dropouts(
        MONTHS, "group * months", "months", own_slopes, lambda t: 0.05 * t["months"], 0.15
    ),
    "A trial of 12 families as `blocks`, with dropouts: `group`": Model(
        TRIAL, "group * ses + age + site", "group", nested, in_group(2.8), blocks="family"
    ),
    "... `group:ses` in that trial": Model(
        TRIAL, "group * ses + age + site", "group:ses", nested, treated(2.2, "3"), blocks="family"
    ),
    "Relatives who change together, as `blocks`": Model(
        COHORT, NESTING, "ses", changing_together, at_visit(0.5, "2"), blocks="family"
    ),
    "... and whose families are each in one arm, without `blocks`": Model(
        COHORT, NESTING, "group:ses", changing_together, treated(1.0, "2")
    ),
    "... in families of four": Model(
        LARGE_FAMILIES, NESTING, "group:ses", changing_together, treated(1.0, "2")
    ),
    "Groups of four whole sites, with 10 people each": Model(
        WHOLE_SITES, "group + (1|site)", "group", by_site, in_group(2.5)
    ),
    "... of eight, with 15 people each": Model(
        LARGE_SITES, "group + (1|site)", "group", by_site, in_group(1.1)
    ),
    "Two visits of 10 against 30, the smaller noisier": Model(
        with_gaps(visits(people(10, 30), "ses", list("12")), 0.2),
        "group * ses",
        "group:ses",
        noisier_visits,
        treated(9, "2"),
    ),
    "Two visits, the second skewed and wider": Model(
        visits(people(25), "ses", list("12")), "ses", "ses", skewed_visits, at_visit(2, "2")
    ),
    "The mean of 20 values of skew 2": Model(people(20), "1", "intercept", skew_2, in_group(1.0)),
    "... of 60": Model(people(60), "1", "intercept", skew_2, in_group(0.5)),
    "... of 20, with only a tenth of the features skewed": Model(
        people(20), "1", "intercept", partly_skewed, in_group(1.0)
    ),
    "20 against 20, with skew 2 and twice the SD": Model(
        people(20, 20), "group", "group", skewed_and_noisier, in_group(2)
    ),
    "... 12 against 36": Model(people(12, 36), "group", "group", skewed_and_noisier, in_group(2.5)),
    "Lognormal values against a lognormal covariate": Model(
        LOPSIDED, "dose + group", "dose", lognormal, lambda t: 1.3 * t["dose"]
    ),
    "3 against 30, with three times the SD": Model(people(3, 30), "group", "group", noisier(3), in_group(30)),
    "6 against 30, with twice the SD": Model(people(6, 30), "group", "group", noisier(2), in_group(6)),
    "10 against 40, with 1.3 times the SD": Model(
        people(10, 40), "group", "group", noisier(1.3), in_group(2)
    ),
    "10 against 40, with half the SD": Model(people(10, 40), "group", "group", noisier(0.5), in_group(1)),
    "One patient against 39, with skewed values": Model(people(1, 39), "group", "group", skew_2, in_group(9)),
    "Three visits of 12 people, any contrast": Model(
        visits(people(12), "ses", list("123")), "ses", "ses", repeated, at_visit(2.2, "3"), 2
    ),
}
