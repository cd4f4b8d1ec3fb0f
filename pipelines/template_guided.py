"""Runs a template-guided study, and saves each subject's connectivity as features for a classifier.

python template_guided.py template_guided.yaml
"""

import sys

import groupica

if __name__ == "__main__":
    results = groupica.run(sys.argv[1])
    features = results.features("fnc")
    features.to_csv("features.csv")
    print(f"{features.shape[0]} subjects by {features.shape[1]} connections")
