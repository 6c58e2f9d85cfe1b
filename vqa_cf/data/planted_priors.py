"""An older import path that stays public. New code imports from `vqa_cf.data.scenes`."""

from vqa_cf.data.scenes import planted_priors

__all__ = ["planted_priors"]
