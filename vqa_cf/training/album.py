"""An older import path that stays public. New code imports from `vqa_cf.training.features`."""

from vqa_cf.training.features import Sources

__all__ = ["Sources"]
