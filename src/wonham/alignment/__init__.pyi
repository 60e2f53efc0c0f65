from .ctc import ctc_align
from .lexicon import Lexicon, LexiconFit, load_lexicon
from .trellis import LogWeights, RaggedSmoothed, Trellis

__all__ = ["Lexicon", "LexiconFit", "LogWeights", "RaggedSmoothed", "Trellis", "ctc_align", "load_lexicon"]
