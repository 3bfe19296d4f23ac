"""The cones: which rows each holds, the projection onto it, and its derivative."""
