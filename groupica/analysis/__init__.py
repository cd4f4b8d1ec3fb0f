"""From components to findings. Plain functions of arrays; time is the first axis of a time course."""
