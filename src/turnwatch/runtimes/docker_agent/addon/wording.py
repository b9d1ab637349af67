"""What the hook tells the agent. Its database keeps the first three, and they are read back: never change them."""

CANCELLED = "Cancelled by the operator, through turnwatch."
DENIED = "The operator denied it."
UNATTENDED = "This run has nobody to ask."

STEER = "The user sent this message while you were working. Take it into account from here on:\n"
HOLDING = "turnwatch is open, so approvals wait there. Press any key or move the mouse to get one here."
TAG = "turnwatch"  # the label of a request's tag in the agent's own dialog
