"""What a generative method must supply. The engine does the rest."""

from jaxsynth.protocol.layout import Layout
from jaxsynth.protocol.method import Centring, Method, Saved, block_by_block, choice
from jaxsynth.protocol.trained import Adversarial, Metrics, Trained

__all__ = ["Adversarial", "Centring", "Layout", "Method", "Metrics", "Saved", "Trained", "block_by_block", "choice"]
