"""From a function to chunks of runs on the devices. It knows nothing of checkpoints or grids."""
