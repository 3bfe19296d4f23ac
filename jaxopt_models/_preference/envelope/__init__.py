"""The one problem under all the others: the best mixture of baskets that a basket dominates."""
