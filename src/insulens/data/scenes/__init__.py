"""Synthetic photos of insulators with exact labels, for training, tests and the demo."""

from insulens.data.scenes.scene import CLASSES, DEFECTS, STATES, Scene, Style, draw_scene
from insulens.data.scenes.writer import write_scenes

__all__ = ["CLASSES", "DEFECTS", "STATES", "Scene", "Style", "draw_scene", "write_scenes"]
