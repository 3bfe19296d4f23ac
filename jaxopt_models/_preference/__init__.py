"""What concavity, monotonicity and stated preferences imply about a utility."""
