"""The underflow rule, which keeps results exact in plain doubles, and the other numerical limits.

Plain doubles cannot hold a state that has fallen 700 nats behind, and it may yet win. So wherever the engine works in
plain doubles it raises a positive factor below FLOOR to FLOOR, and keeps zeros as zeros. A product of three factors
then never underflows, and a sum of such products is wrong by about FLOOR at most. A sum of at least TRUSTED is
therefore right to the last bit, a sum of zero is truly zero, and anything between is redone with unlimited range.
"""

import math

FLOOR = 1e-100
LOG_FLOOR = math.log(FLOOR)
TRUSTED = 1e-80

# Where predictions may be raised (see `lanes/raising.py`), they are so to this floor at a seam. A chain then has to
# forget only what lies above it. What is owed to raising must stay a NEGLIGIBLE share, and less is reported as zero.
SEAM_FLOOR = 1e-40
LOG_SEAM_FLOOR = math.log(SEAM_FLOOR)
NEGLIGIBLE = 1e-20

# Stands in for a best score of minus infinity, so that subtracting it makes no NaN.
LOWEST = -1e308

# Path scores closer than this are a tie, which the lower state wins, however rounding fell.
TIE = 1e-11
