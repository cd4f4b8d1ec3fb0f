"""Each run's maps and time courses. A new method is a file here and an entry in the table."""

from collections.abc import Callable
from dataclasses import dataclass

from groupica.stages.back_reconstruct.bayes import with_sampling_variance
from groupica.stages.back_reconstruct.dual_regression import dual_regression
from groupica.stages.back_reconstruct.gica import gica, gica3
from groupica.stages.back_reconstruct.gig_ica import gig_ica
from groupica.stages.back_reconstruct.records import Estimate, Group, RunData


@dataclass(frozen=True)
class Method:
    estimate: Callable[[RunData, Group], Estimate]
    description: str  # for the methods paragraph
    reads_images: bool = True  # and then gives its estimate's `regression` too
    fits_jointly: bool = True  # so a run needs a rank of N
    spans_time: bool = False  # it may hold (T, T) matrices, however long the run
    shrinks: bool = False  # its estimates carry a variance, and are shrunk toward the group


METHODS = {
    "gica": Method(gica, "GICA back-reconstruction (Calhoun et al., 2001)", reads_images=False),
    "gica3": Method(gica3, "GICA3 back-reconstruction (Erhardt et al., 2011)", reads_images=False),
    "dual_regression": Method(dual_regression, "dual regression (Beckmann et al., 2009)"),
    "gig_ica": Method(
        gig_ica, "group-information-guided ICA (Du and Fan, 2013)", fits_jointly=False, spans_time=True
    ),
    "bayes": Method(
        with_sampling_variance,
        "dual regression with empirical-Bayes shrinkage toward the group (after Mejia et al., 2020)",
        spans_time=True,
        shrinks=True,
    ),
}


def shrinks(method: str | None) -> bool:
    return method is not None and METHODS[method].shrinks
