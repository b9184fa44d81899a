"""Searches of point clouds for PyTorch, with the signatures of `torch_geometric.nn`, PyTorch3D and DGL.

Results are exact, and on the inputs' device. float64 is searched in float64, and any other type in float32. The work is
done by the operators of `torch.ops.nearwarp`, on the current stream and in PyTorch's memory.
"""

from ._dense import ball_query, knn_points
from ._graphs import knn, knn_graph, radius, radius_graph, segmented_knn_graph
from ._sampling import fps, knn_interpolate, nearest

__all__ = [
    "ball_query",
    "fps",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "knn_points",
    "nearest",
    "radius",
    "radius_graph",
    "segmented_knn_graph",
]
