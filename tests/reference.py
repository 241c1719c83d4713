"""The contract in plain Python."""

from collections import defaultdict


def _buckets(keys):
    """(degree, [(node, positions), ...]) for each degree, in the contract's order."""
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    by_degree = defaultdict(list)
    for node in sorted(positions):
        by_degree[len(positions[node])].append((node, positions[node]))
    return sorted(by_degree.items())


def as_list(ids, default=()):
    if ids is None:
        return list(default)
    return ids.tolist() if hasattr(ids, "tolist") else list(ids)


def as_lists(result):
    return [array.tolist() for array in result]


def degree_bucketing(msg_ids, vids, recv_ids=None):
    vids = as_list(vids)
    msg_ids = as_list(msg_ids, range(len(vids)))
    degrees, nids, nid_section, mids, mid_section = result = [[], [], [], [], []]
    for degree, members in _buckets(vids):
        degrees.append(degree)
        nid_section.append(len(members))
        mid_section.append(len(members) * degree)
        for node, positions in members:
            nids.append(node)
            mids.extend(msg_ids[position] for position in positions)
    if idle := sorted(set(as_list(recv_ids)) - set(vids)):
        degrees.append(0)
        nids.extend(idle)
        nid_section.append(len(idle))
    return result


def group_edge_by_node_degree(uids, vids, eids=None):
    uids, vids = as_list(uids), as_list(vids)
    degrees, _, _, order, sections = degree_bucketing(None, uids)
    columns = (uids, vids, as_list(eids, range(len(uids))))
    return [degrees, *([column[position] for position in order] for column in columns), sections]


def edges_of(graph):
    """Pairs of ids or, if the graph has text ids, of names."""
    sides = (
        (graph.src, graph.src_names if graph.two_mode else graph.names),
        (graph.dst, graph.names),
    )
    ends = (ids if names is None or names.dtype != object else names[ids] for ids, names in sides)
    return list(zip(*(ids.tolist() for ids in ends), strict=True))
