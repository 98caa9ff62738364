"""Formats 1 and 2, turned into today's objects as they are read. Nothing else knows them."""
