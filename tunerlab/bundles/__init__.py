"""Candidates for a machine that cannot be connected to, with the program that measures them."""
