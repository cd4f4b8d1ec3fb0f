import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, threading
from groupica.compute.forks import call_all
from groupica.errors import GroupICAError

def processes(memory, workers):
    numbers, owners = zip(*call_all([lambda i=i: (i, os.getpid()) for i in range(6)], memory, workers))
    assert numbers == tuple(range(6))
    return set(owners)

def fail():
    raise GroupICAError("no such contrast")

assert os.getpid() not in processes(1e12, 2)
assert processes(1e12, 1) == processes(1e6, 2) == {os.getpid()}
try:
    call_all([int, fail], 1e12, 2)
except GroupICAError as error:
    print(error)
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert processes(1e12, 2) == {os.getpid()}
"""
BOTH_WAYS = """
import sys
from groupica.report import page
from groupica.store.stored_results import StoredResults

pages = set()
for workers in (2, 1):
    page.local_resources = lambda results: (1e12, workers)
    pages.add(page.render(StoredResults(sys.argv[1]), {}))
print(len(pages))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def output_of(program, *arguments):
    """In a process of its own, as the test runner may have threads."""
    done = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_copies_are_made_only_within_the_budget_and_without_other_threads():
    assert output_of(PROGRAM) == "no such contrast"


def test_the_page_is_the_same_from_one_process_or_several(clean):
    assert output_of(BOTH_WAYS, clean.path) == "1"
