"""Every layer of `torch_geometric.nn.conv` that runs without further packages, with its inputs.

An entry is a layer for 8 features, and the names of the arguments of its `forward`.
"""

import torch
from torch.nn import Linear, ReLU, Sequential
from torch_geometric import nn

PLAIN, WEIGHTED, WITH_ATTRIBUTES = "x edges", "x edges weight", "x edges attributes"


def mlp(inputs, outputs=8):
    return Sequential(Linear(inputs, 8), ReLU(), Linear(8, outputs))


def pna(**options):
    aggregators, degrees = ["mean", "min", "max", "var"], torch.tensor([1, 5, 2])
    return nn.PNAConv(8, 8, aggregators, ["identity", "amplification"], degrees, **options)


METADATA = (["a"], [("a", "to", "a")])
LAYERS = {
    "AGNN": (nn.AGNNConv, PLAIN),
    "APPNP": (lambda: nn.APPNP(2, 0.1, dropout=0.2), WEIGHTED),
    "ARMA": (lambda: nn.ARMAConv(8, 8, num_stacks=2, num_layers=2), WEIGHTED),
    "AntiSymmetric": (lambda: nn.AntiSymmetricConv(8), PLAIN),
    "CG": (lambda: nn.CGConv(8, 8, batch_norm=True), WITH_ATTRIBUTES),
    "Cheb": (lambda: nn.ChebConv(8, 8, 3), WEIGHTED),
    "ClusterGCN": (lambda: nn.ClusterGCNConv(8, 8, 0.5), PLAIN),
    "DNA": (lambda: nn.DNAConv(8, heads=2, dropout=0.2), "layers edges"),
    "DirGNN": (lambda: nn.DirGNNConv(nn.SAGEConv(8, 8)), PLAIN),
    "EG": (lambda: nn.EGConv(8, 8, ["symnorm", "max", "var"], num_heads=2), PLAIN),
    "Edge": (lambda: nn.EdgeConv(mlp(16)), PLAIN),
    "FA": (lambda: nn.FAConv(8, dropout=0.2), "x x edges"),
    "FastRGCN": (lambda: nn.FastRGCNConv(8, 8, 3, num_bases=2), "x edges kind"),
    "FeaSt": (lambda: nn.FeaStConv(8, 8, heads=2), PLAIN),
    "FiLM": (lambda: nn.FiLMConv(8, 8), PLAIN),
    "FiLM with relations": (lambda: nn.FiLMConv(8, 8, 3), "x edges kind"),
    "GAT": (lambda: nn.GATConv(8, 4, heads=2, dropout=0.3, edge_dim=8), WITH_ATTRIBUTES),
    "GATv2": (lambda: nn.GATv2Conv(8, 4, heads=2, dropout=0.3), PLAIN),
    "GATv2 with attributes": (lambda: nn.GATv2Conv(8, 4, heads=2, edge_dim=8), WITH_ATTRIBUTES),
    "GCN": (lambda: nn.GCNConv(8, 8), WEIGHTED),
    "GCN2": (lambda: nn.GCN2Conv(8, 0.1), "x x edges"),
    "GEN": (lambda: nn.GENConv(8, 8, learn_t=True, norm=None), WITH_ATTRIBUTES),
    "GEN, half a gradient": (lambda: nn.GENConv(8, 8, aggr="softmax_sg", norm=None), PLAIN),
    "GEN, power mean": (lambda: nn.GENConv(8, 8, aggr="power", p=2.0, learn_p=True), PLAIN),
    "GIN": (lambda: nn.GINConv(mlp(8), train_eps=True), PLAIN),
    "GINE": (lambda: nn.GINEConv(mlp(8)), WITH_ATTRIBUTES),
    "GMM": (lambda: nn.GMMConv(8, 8, 8, 3), WITH_ATTRIBUTES),
    "GPS": (lambda: nn.GPSConv(8, nn.GINConv(mlp(8))), PLAIN),
    "GatedGraph": (lambda: nn.GatedGraphConv(8, 2), WEIGHTED),
    "General": (lambda: nn.GeneralConv(8, 8, 8, heads=2, attention=True), WITH_ATTRIBUTES),
    "Graph": (lambda: nn.GraphConv(8, 8, "max"), WEIGHTED),
    "HAN": (lambda: nn.HANConv(8, 8, METADATA, heads=2), "typed_x typed_edges"),
    "HEAT": (
        lambda: nn.HEATConv(8, 8, 2, 3, 4, 8, 4, heads=2),
        "x edges node_kind kind attributes",
    ),
    "HGT": (lambda: nn.HGTConv(8, 8, METADATA, heads=2), "typed_x typed_edges"),
    "Hetero": (lambda: nn.HeteroConv({METADATA[1][0]: nn.GATConv(8, 8)}), "typed_x typed_edges"),
    "Hypergraph": (lambda: nn.HypergraphConv(8, 8), PLAIN),
    "LE": (lambda: nn.LEConv(8, 8), WEIGHTED),
    "LG": (nn.LGConv, WEIGHTED),
    "MF": (lambda: nn.MFConv(8, 8), PLAIN),
    "MixHop": (lambda: nn.MixHopConv(8, 8), WEIGHTED),
    "NN": (lambda: nn.NNConv(8, 4, mlp(8, 32)), WITH_ATTRIBUTES),
    "PDN": (lambda: nn.PDNConv(8, 8, 8, 8), WITH_ATTRIBUTES),
    "PNA": (pna, PLAIN),
    "PNA with towers": (lambda: pna(towers=2, edge_dim=8, pre_layers=2), WITH_ATTRIBUTES),
    "PPF": (lambda: nn.PPFConv(mlp(12), add_self_loops=False), "x fixed fixed edges"),
    "PointGNN": (lambda: nn.PointGNNConv(mlp(8, 3), mlp(11), mlp(8)), "x position edges"),
    "PointNet": (lambda: nn.PointNetConv(mlp(11)), "x position edges"),
    "PointTransformer": (lambda: nn.PointTransformerConv(8, 8), "x position edges"),
    "RGAT": (lambda: nn.RGATConv(8, 4, 3, heads=2), "x edges kind"),
    "RGCN": (lambda: nn.RGCNConv(8, 8, 3), "x edges kind"),
    "ResGated": (lambda: nn.ResGatedGraphConv(8, 8), PLAIN),
    "ResGated with attributes": (lambda: nn.ResGatedGraphConv(8, 8, edge_dim=8), WITH_ATTRIBUTES),
    "SAGE": (lambda: nn.SAGEConv(8, 8), PLAIN),
    "SG": (lambda: nn.SGConv(8, 8, 2), WEIGHTED),
    "SSG": (lambda: nn.SSGConv(8, 8, 0.1, 2), WEIGHTED),
    "Signed": (lambda: nn.SignedConv(8, 8, True), "x edges edges"),
    "Simple": (nn.SimpleConv, WEIGHTED),
    "SuperGAT": (lambda: nn.SuperGATConv(8, 4, heads=2).eval(), PLAIN),
    "TAG": (lambda: nn.TAGConv(8, 8, 2), WEIGHTED),
    "Transformer": (lambda: nn.TransformerConv(8, 4, heads=2, dropout=0.3, beta=True), PLAIN),
    "Transformer with attributes": (
        lambda: nn.TransformerConv(8, 4, 2, edge_dim=8),
        WITH_ATTRIBUTES,
    ),
    "WLContinuous": (nn.WLConvContinuous, WEIGHTED),
}


def arguments_for(names, nodes=40, edges=300):
    """In float64, without repeated edges, which are ties."""
    pairs = torch.randperm(nodes * nodes)[:edges]
    edge_index = torch.stack([pairs // nodes, pairs % nodes])

    def learned(*shape, draw=torch.randn):
        return draw(*shape, dtype=torch.float64, requires_grad=True)

    inputs = {
        "x": learned(nodes, 8),
        "layers": learned(nodes, 3, 8),
        "position": learned(nodes, 3),
        "fixed": learned(nodes, 3).detach(),
        "edges": edge_index,
        "weight": learned(edges, draw=torch.rand),
        "attributes": learned(edges, 8),
        "kind": torch.randint(3, (edges,)),
        "node_kind": torch.randint(2, (nodes,)),
    }
    inputs |= {"typed_x": {"a": inputs["x"]}, "typed_edges": {METADATA[1][0]: edge_index}}
    return [inputs[name] for name in names.split()]
