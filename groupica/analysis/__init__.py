"""From components to findings. These are plain functions of arrays; time is the first axis of a time course."""
