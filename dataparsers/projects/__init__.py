"""Readers for projects whose poses another program has solved."""
