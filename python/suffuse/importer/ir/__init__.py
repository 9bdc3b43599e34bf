"""Builds IR as a graph of values, and prints the part that the results need."""
