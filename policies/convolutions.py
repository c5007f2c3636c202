"""The graph convolutions that policies take from PyTorch Geometric."""

import warnings

with warnings.catch_warnings():
    # PyG scripts some classes as it loads. None of them is used here.
    warnings.filterwarnings("ignore", "`torch.jit.script`")
    from torch_geometric.nn import DenseGCNConv, DenseGraphConv, DenseSAGEConv

__all__ = ["DenseGCNConv", "DenseGraphConv", "DenseSAGEConv"]
