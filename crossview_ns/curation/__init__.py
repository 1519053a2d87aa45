"""Making training scenes: from real photos and map layers, or from generated towns."""

from crossview_ns.curation.prepare import Prepare
from crossview_ns.curation.towns import Towns

__all__ = ["Prepare", "Towns"]
