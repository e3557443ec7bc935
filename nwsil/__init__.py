"""Train text generators with losses that know about meaning."""
