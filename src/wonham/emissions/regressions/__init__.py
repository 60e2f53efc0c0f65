"""Responses that depend on inputs, or on their own earlier rows."""
