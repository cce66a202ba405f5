"""Prices, the rules for spending, and the ledger: reserve the worst case, then settle."""
