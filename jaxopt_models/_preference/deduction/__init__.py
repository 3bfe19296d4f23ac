"""What follows from the data without any utility values: consistency and verdicts."""
