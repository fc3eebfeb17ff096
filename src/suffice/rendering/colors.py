"""The colors of all charts, which readers with a color vision deficiency can tell apart."""

TOWARDS = "#2b6cb0"  # of what works towards the outcome
AGAINST = "#dd6b20"
NEUTRAL = "#8a94a3"
