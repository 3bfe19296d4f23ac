"""What concavity, monotonicity and stated preferences imply about a utility.

The public calls are at this level. They rest on `deduction` and `valuation`, and both of those on
`envelope`.
"""
