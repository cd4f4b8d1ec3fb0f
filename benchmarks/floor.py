"""The floor: only inflating a study's runs, with isal on all cores, into one reused buffer each."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import igzip


def inflate(path):
    buffer = bytearray(2**20)
    with (igzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
        while stream.readinto(buffer):
            pass


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(inflate, Path(sys.argv[1]).glob("sub-*/func/*_bold.*nii*")))
