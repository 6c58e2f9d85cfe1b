"""An older import path that stays public. New code imports from `vqa_cf.runtime.distributed`."""

from vqa_cf.runtime.distributed import distributed_context as together

__all__ = ["together"]
