"""Node inputs made from the message edges alone, for graphs without features."""

import numpy as np

from distgnn.system.errors import UserError

_DENSE_NODES = 600


def degree_encoding(degrees: np.ndarray, width: int) -> np.ndarray:
    """float32 [n, width]: column j is how far log₂(1 + degree) has got from j to j + 1."""
    level = np.log2(1 + degrees).astype(np.float32)
    return np.clip(level[:, None] - np.arange(width, dtype=np.float32), 0, 1)


def laplacian_positions(indptr: np.ndarray, indices: np.ndarray, width: int) -> np.ndarray:
    """float32 [N, width]: the eigenvectors of I - D^-½ A D^-½ with the smallest eigenvalues above zero.

    A is the undirected graph without weights and loops. Each component has an eigenvalue of zero that says nothing
    about positions, so all of those are projected out. Isolated nodes, and columns beyond what a tiny graph has, are
    zero. A column has a mean square of 1, and its largest entry is positive.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    size = len(indptr) - 1
    links = sparse.csr_array((np.ones(len(indices), bool), indices, indptr), shape=(size, size))
    links = sparse.tril(links + links.T, -1, format="csr")
    links = (links + links.T).astype(np.float64)
    linked = np.flatnonzero(np.diff(links.indptr))
    positions = np.zeros((size, width), np.float32)
    if not len(linked):
        return positions
    links = links[linked][:, linked]
    degree = np.diff(links.indptr)
    components, component = connected_components(links, directed=False)
    trivial = np.sqrt(degree / np.bincount(component, degree)[component])
    scale = degree**-0.5

    def apply(x: np.ndarray) -> np.ndarray:
        """3I - L, whose eigenvalues are at least 1, with the trivial ones moved to 0."""
        return 2 * x + scale * (links @ (scale * x)) - 3 * trivial * np.bincount(component, trivial * x)[component]

    found = min(width, len(linked) - components)
    if len(linked) <= _DENSE_NODES:
        vectors = np.linalg.eigh(np.stack([apply(unit) for unit in np.eye(len(linked))]))[1]
    else:
        operator = LinearOperator(links.shape, matvec=lambda x: apply(x.ravel()), dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(len(linked))
        try:
            vectors = eigsh(operator, found, which="LA", v0=start, tol=1e-5, ncv=2 * found + 32, maxiter=2000)[1]
        except ArpackNoConvergence as error:
            raise UserError("The Laplacian's eigenvectors did not converge. Lower data.laplacian_positions.") from error
    vectors = vectors[:, ::-1][:, :found]
    signs = np.sign(vectors[np.abs(vectors).round(6).argmax(axis=0), np.arange(found)])
    positions[linked, :found] = vectors * signs * size**0.5
    return positions
