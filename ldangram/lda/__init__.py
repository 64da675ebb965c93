"""Latent Dirichlet allocation, by variational EM."""

from .bags import BaggedCorpus, SlicedBags, min_task_memory
from .e_step import count_scale
from .em import EM, HELD_ALPHA_PASSES, START_ALPHA, PassPlan, Settings
from .inference import Inference, Work, gather, infer, set_weights, start_evenly
from .m_step import Normalise, Prior, normalise, reduce_counts
