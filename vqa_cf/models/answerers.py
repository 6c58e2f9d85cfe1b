"""An older import path that stays public. New code imports from `vqa_cf.models.vqa_model`."""

from vqa_cf.models.vqa_model import VQAModel as Answerer

__all__ = ["Answerer"]
