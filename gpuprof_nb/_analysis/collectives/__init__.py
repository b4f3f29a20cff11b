"""Collectives: which ranks met in each, who came last, and what the others lost."""
