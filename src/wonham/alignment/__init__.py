"""Alignment: thin layers that turn transcripts, or a caller's own weights, into chains for the engine."""

lazy from wonham.alignment.ctc import ctc_align
lazy from wonham.alignment.lexicon import Lexicon, LexiconFit, load_lexicon
lazy from wonham.alignment.trellis import LogWeights, RaggedSmoothed, Trellis

__all__ = ["Lexicon", "LexiconFit", "LogWeights", "RaggedSmoothed", "Trellis", "ctc_align", "load_lexicon"]
