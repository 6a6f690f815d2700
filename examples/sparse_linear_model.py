"""Train a linear classifier on sparse features, with forest.ops alone.

FTRL's L1 penalty leaves most weights at zero, and sparsemax most probabilities.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forest import ops

N_LEVELS = 16  # Each measurement is an integer below this.

data = pd.read_parquet(Path(__file__).parent.parent / "data" / "letter.parquet")
letters, labels = np.unique(data.pop("target").to_numpy(str), return_inverse=True)
rng = np.random.default_rng(0)
train, test = np.split(rng.permutation(len(data)), [14_000])

# A feature for each pair of measurements and each pair of their values
X = data.to_numpy(np.int64)
first, second = np.triu_indices(X.shape[1], 1)
features = (np.arange(len(first)) * N_LEVELS + X[:, first]) * N_LEVELS + X[:, second]
n_features = len(first) * N_LEVELS**2


def indicators(columns: NDArray[np.int64], width: int) -> ops.SparseTensor:
    """Return a matrix with a 1 in the given columns of each row."""
    rows = np.repeat(np.arange(len(columns)), columns.shape[1])
    indices = ops.stack([rows, columns.ravel()], axis=1)
    return ops.SparseTensor(indices, ops.ones(len(rows)), [len(columns), width])


weights = ops.zeros([n_features, len(letters)])
optimizer = ops.Ftrl(weights, lr=0.05, l1=0.1)
for epoch in range(1, 3):
    total_loss = 0.0
    for batch in np.array_split(rng.permutation(train), 100):
        # Only the weights of the features in this batch are read and stepped.
        active, columns = np.unique(features[batch], return_inverse=True)
        inputs = indicators(columns.reshape(len(batch), -1), len(active))
        truth = ops.one_hot(labels[batch], len(letters))

        logits = ops.sparse_tensor_dense_matmul(inputs, weights[active])
        probabilities = ops.sparsemax(logits)
        total_loss += ops.sparsemax_loss(logits, probabilities, truth).sum()

        logits_grad = ops.sparsemax_loss_grad(
            probabilities, truth, ops.ones(len(batch))
        )
        grad = ops.sparse_tensor_dense_matmul(inputs, logits_grad, adjoint_a=True)
        optimizer.step(grad, indices=active)
    print(f"Epoch {epoch}: mean loss {total_loss / len(train):.4f}")

inputs = indicators(features[test], n_features)
probabilities = ops.sparsemax(ops.sparse_tensor_dense_matmul(inputs, weights))
is_candidate = probabilities > 0
print(f"Accuracy: {np.mean(probabilities.argmax(axis=1) == labels[test]):.1%}")
print(f"Weights that are exactly zero: {np.mean(weights == 0):.1%}")
print(
    f"A row keeps {is_candidate.sum(axis=1).mean():.1f} of {len(letters)} letters, and "
    f"{is_candidate[np.arange(len(test)), labels[test]].mean():.1%} keep the true one."
)
