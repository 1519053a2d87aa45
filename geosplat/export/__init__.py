"""Files for maps and viewers: `export(reconstruction, format, path, options)`.

Each writer, and the libraries behind it, is imported on use, so that a command's `--help` stays quick.
"""

from geosplat.export._api import Format, check_export, export
from geosplat.export.options import ExportOptions
from geosplat.export.reconstruction import Reconstruction

__all__ = ["ExportOptions", "Format", "Reconstruction", "check_export", "export"]
