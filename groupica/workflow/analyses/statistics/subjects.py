"""Room for the subjects' values of whatever is tested."""

from contextlib import AbstractContextManager

from groupica.analysis.design.summaries import Summary
from groupica.files.disk_matrix import scratch_matrix
from groupica.linalg import Matrix
from groupica.workflow.analyses.analysis import AnalysisJob

IN_MEMORY = 32e6  # bytes; more go through a file


def subjects_matrix(job: AnalysisJob, summary: Summary, features: int) -> AbstractContextManager[Matrix]:
    """(responses * subjects, features). Other processes read it from a file, rather than be sent it."""
    memory = IN_MEMORY if job.fitted.job.plan.scheduler == "threads" else 0
    shape = len(summary.weights) * len(summary.subjects), features
    return scratch_matrix(shape, job.fitted.job.cache.scratch, memory)
