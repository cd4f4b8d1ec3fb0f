"""The steps that `pipeline.py` chains. Each joins settings, files and numerics for one part of the job."""
