"""DISCO, in which a transformer writes the operator of a neural ODE.

It is by Morel, Han and Oyallon, arXiv:2504.19496.

It departs from the code of arXiv:2605.15399 as follows.

- The ODE takes fixed steps, as the reference does at its tolerance, so that no result
  depends on the batch. Gradients pass through the steps, not through an adjoint.
- Kernel scales are 1/√fan, and stochastic depth is drawn for each sample.
- The learning rate is Appendix B's, where the scripts' stays near 10⁻⁵.
- A window's deviations are floored at 0.1 of the training set's, and an exactly uniform
  periodic frame carries no loss.
- The mask enters only the loss and the output.
"""

from jaxbreak.models.architecture import Architecture
from jaxbreak.models.disco.presets import build, preset

ARCHITECTURE = Architecture(build, preset, has_own_loss=True)
