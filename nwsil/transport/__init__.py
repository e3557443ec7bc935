"""Optimal transport: two solvers behind one interface, and transport between sets."""
