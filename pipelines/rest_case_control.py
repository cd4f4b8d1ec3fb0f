"""Runs a resting-state study, prints the connections that differ, and saves figures for a paper.

python rest_case_control.py rest_case_control.yaml
"""

import sys

import groupica

if __name__ == "__main__":
    results = groupica.run(sys.argv[1])
    tests = results.statistics("fnc").query("q < 0.05").sort_values("p")
    print(tests[["contrast", "component_a", "component_b", "cohens_d", "t", "q"]].to_string(index=False))
    for figure in ("maps", "connectivity", "statistics"):
        results.plot(figure).savefig(f"{figure}.pdf")
