"""Correcting the GPS positions and headings of street photos, against the maps and against each other."""

from crossview_ns.alignment.correction import Correction, correct_poses

__all__ = ["Correction", "correct_poses"]
