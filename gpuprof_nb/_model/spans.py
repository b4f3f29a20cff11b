"""The words of the `spans` table, which says what a framework was doing."""

STEP, PHASE, MODULE, OPERATOR, COLLECTIVE = SPAN_KINDS = ("step", "phase", "module", "operator", "collective")
PHASES = ("data", "forward", "backward", "optimizer")  # the rest of a step is "other"
# Whoever records a step also adds a mark of this progress point, at the step's end.
STEP_POINT = "model step"
REPEAT_REGION = "run of --repeat"  # the name of the region around each of those runs
