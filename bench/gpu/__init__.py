"""The bundle that checks and times the CUDA back end on a machine with a GPU."""
