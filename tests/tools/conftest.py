from tests.tools.runs import tiny_run, tiny_scene

__all__ = ["tiny_run", "tiny_scene"]
