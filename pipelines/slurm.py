"""Runs a study on SLURM workers. It needs dask-jobqueue, and a file system that all nodes share.

python slurm.py config.yaml
"""

import sys

from dask_jobqueue import SLURMCluster
from distributed import Client

import groupica


def make_cluster(**site):
    # Threads suit groupica, as its work releases the GIL.
    return SLURMCluster(cores=8, processes=1, memory="32GB", walltime="02:00:00", **site)


def analyse(cluster, config):
    with Client(cluster):
        return groupica.run(config)


if __name__ == "__main__":
    with make_cluster() as cluster:  # add your site's queue= and account=
        cluster.scale(jobs=4)
        print(analyse(cluster, sys.argv[1]))
