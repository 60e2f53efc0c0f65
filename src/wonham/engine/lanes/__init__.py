"""The fast engine: LANES pieces advance side by side, one in each lane of a vector, in plain doubles.

Its kernels take pieces in order of falling length. A piece that plain doubles cannot be trusted with gets a
log-likelihood of NaN, and goes to the serial engine.
"""
