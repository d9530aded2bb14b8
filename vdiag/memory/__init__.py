"""Model geometry, weights, KV cache, ledger and what-if arithmetic."""
