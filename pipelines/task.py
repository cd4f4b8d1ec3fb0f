"""Runs a task study, and saves the figure of the component that follows the task best.

python task.py task.yaml
"""

import sys

import groupica

if __name__ == "__main__":
    results = groupica.run(sys.argv[1])
    best = results.table("task_fit")["component"][0]
    tests = results.statistics("task")
    print(
        tests[tests["component"] == best][["term", "component", "condition", "effect", "t", "q"]].to_string(
            index=False
        )
    )
    results.plot_component(best).savefig("task_component.pdf")
