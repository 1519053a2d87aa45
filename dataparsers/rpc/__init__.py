"""Satellite images with rational polynomial cameras (RPCs), from files to a scene folder."""
