"""Latent Dirichlet allocation, by variational EM."""

from .e_step import count_scale
from .em import EM, HELD_ALPHA_PASSES, START_ALPHA, PassPlan, Settings
from .inference import Inference, Work, gather, infer, start_evenly
from .m_step import Prior
from .resident import ResidentEM
from .shards import min_task_memory
