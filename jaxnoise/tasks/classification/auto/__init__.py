"""`loss='auto'`: one cross-validated run that gives a model and an audit of every label.

The rows are split into five folds, and each kind of model is fitted five times, blind to one fold
each time: `networks` in the training loop (`task`), then `linear` and `trees`. `ensemble` mixes the
kinds by their out-of-fold likelihood, audits the labels, and is the final model. `library` offers
all this for arrays. Only given labels are ever seen. docs/audit.md has the procedure in full.
"""

from jaxnoise.tasks.classification.auto.ensemble import Ensemble, Fitted
from jaxnoise.tasks.classification.auto.library import fit

__all__ = ["Ensemble", "Fitted", "fit"]
