"""Runs a program for `retrograde fix`: with a patch in place, for a few iterations, and leaving every file as it was."""
