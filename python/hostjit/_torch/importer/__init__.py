"""Writes a traced graph as IR text."""
