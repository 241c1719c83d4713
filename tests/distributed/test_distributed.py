import gzip
import json
import os
import signal
from pathlib import Path
from unittest.mock import Mock

import dask.dataframe
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import bucketing
from bucketing import Graph, distributed, load_bucket, load_schedule, write_graph
from bucketing.command import memory
from bucketing.distributed import cluster, driver, tasks, text_input
from bucketing.distributed.inputs import file_input
from bucketing.distributed.listing import list_files
from bucketing.distributed.splits import Wanted
from bucketing.files.read_options import ReadOptions

from .. import cases
from ..reference import as_lists

COUNTED = "# Nodes: 4 Edges: 3\n"
FUNCTIONS = ("degree_bucketing", "group_edge_by_node_degree")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "2GB"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def run(client, tmp_path):
    def run(edges, function="degree_bucketing", **options):
        options = {"scheduler": client, "partition_edges": 150} | options
        return getattr(distributed, function)(edges, tmp_path / "out", **options)

    return run


def make_graph(random, shape="power law", edges=600):
    dst = cases.SHAPES[shape](random, edges)
    return Graph(random.permutation(dst) ^ 1, dst)


def assert_equals_in_memory(result, graph, function="degree_bucketing", ids=None):
    arguments = (
        (ids, graph.dst, graph.nodes) if function == FUNCTIONS[0] else (graph.dst, graph.src, ids)
    )
    for ours, expected in zip(result, getattr(bucketing, function)(*arguments), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), expected, strict=True)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "shape", ["power law", "int32", "one hub", "scattered", "sorted", "int64 extremes"]
)
def test_any_partitioning_gives_the_same_bits(run, function, shape, random, tmp_path):
    graph = make_graph(random, shape)
    write_graph(graph, tmp_path / "edges.parquet")
    for rows in (int(random.integers(60, 300)), 5000):
        assert_equals_in_memory(
            run(tmp_path / "edges.parquet", function, partition_edges=rows), graph, function
        )


def test_sampled_splitters_balance_and_a_hub_is_shared_out(run, random, tmp_path):
    graph = make_graph(random, "one hub", 60_000)
    write_graph(graph, tmp_path / "edges.parquet")
    assert_equals_in_memory(run(tmp_path / "edges.parquet", partition_edges=5000), graph)
    assert max(len(np.load(path)) for path in tmp_path.glob("out/data-*/*.mids.npy")) < 7000


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".txt.gz", ".graph"])
def test_a_folder_is_read_in_natural_order(run, suffix, random, tmp_path):
    graph = make_graph(random, "int32")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "_SUCCESS").touch()
    for number, rows in ((2, slice(0, 500)), (10, slice(500, 600))):
        write_graph(
            Graph(graph.src[rows], graph.dst[rows]), tmp_path / "in" / f"part-{number}{suffix}"
        )
    expected = bucketing.degree_bucketing(None, graph.dst, graph.nodes)
    assert as_lists(run(f"file://{tmp_path}/in")) == as_lists(expected)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("# a comment\r\nTitle\r\nsrc dst\r\n", {"by": "src"}),
        ("", {"undirected": True}),
        ("", {"num_nodes": 400}),
        ("200 200 600\n", {}),
        ("200 600\n", {"header": True}),
        ("user item\n", {}),
        ("", {"two_mode": True, "by": "src"}),
        ("% sym unweighted\n% 600 300 300\n", {}),
        ("% bip unweighted\n% 600 250 300\n", {"by": "src"}),
    ],
)
def test_text_means_what_it_means_in_memory(run, header, options, random, tmp_path):
    path = tmp_path / "edges.txt"
    path.write_text(
        header + "".join(f"{u} {v}\r\n" for u, v in random.integers(1, 200, (600, 2))), newline=""
    )
    graph = bucketing.read_graph(path, **{name: options[name] for name in options if name != "by"})
    assert_equals_in_memory(run(path, **options), graph.reversed() if "by" in options else graph)


def test_a_data_frame_and_named_edge_ids(run, random, tmp_path):
    graph, ids = make_graph(random), random.permutation(600) << 33
    frame = pd.DataFrame({"id": ids, "dst": graph.dst, "src": graph.src})
    frame.to_csv(tmp_path / "edges.csv", index=False)
    frame.to_parquet(tmp_path / "edges.parquet", row_group_size=70)
    for edges in (dask.dataframe.from_pandas(frame, npartitions=3), *tmp_path.glob("edges.*")):
        assert_equals_in_memory(run(edges, FUNCTIONS[1], edge_ids="id"), graph, FUNCTIONS[1], ids)


def test_one_bucket_is_read_without_the_rest(run, tmp_path):
    write_graph(Graph([9] * 7, [1, 2, 1, 3, 1, 4, 4]), tmp_path / "edges.csv")
    result = run(tmp_path / "edges.csv", partition_edges=2)
    assert (result.mids[-1], result.mids[1:5].tolist(), result.nids[::-2].tolist()) == (
        4,
        [3, 5, 6, 0],
        [9, 4, 2],
    )
    for path in tmp_path.glob("out/data-*/*.mids.npy"):
        if set(np.load(path)) & {0, 2, 4}:
            path.unlink()
    assert as_lists(load_bucket(tmp_path / "out", 2)) == [[2], [4], [1], [5, 6], [2]]


def test_any_slice_of_a_stored_array(run, random, tmp_path):
    graph = make_graph(random, "one hub")
    write_graph(graph, tmp_path / "edges.parquet")
    result = run(tmp_path / "edges.parquet", partition_edges=40)
    expected = bucketing.degree_bucketing(None, graph.dst, graph.nodes)
    for start, stop in random.integers(-700, 700, (60, 2)):
        assert result.mids[start:stop].tolist() == expected.mids[start:stop].tolist()
        assert result.nids[start // 9 :].tolist() == expected.nids[start // 9 :].tolist()


def test_a_slice_is_checked_without_the_rest_of_its_shard(run, tmp_path):
    write_graph(Graph(*np.zeros((2, 100_000), int)), tmp_path / "edges.parquet")
    mids = run(tmp_path / "edges.parquet", partition_edges=200_000).mids
    (path,) = (own for own in tmp_path.glob("out/data-*/*.mids.npy") if len(np.load(own)))
    np.load(path, mmap_mode="r+")[70_000] += 1
    assert mids[30_000:65_536].tolist() == list(range(30_000, 65_536))
    assert mids[-5] == 99_995
    with pytest.raises(ValueError, match=f"{path.name} .*checksum"):
        mids[69_999:70_001]


def test_no_edges(run, tmp_path):
    write_graph(Graph([], [], 2), tmp_path / "edges.parquet")
    assert as_lists(run(tmp_path / "edges.parquet")) == [[0], [0, 1], [2], [], []]


def test_a_killed_worker_costs_only_time(run, client, random, tmp_path):
    graph, victims = make_graph(random, edges=3000), [max(client.run(os.getpid).values())]
    write_graph(graph, tmp_path / "edges.parquet")

    def kill(stage, done, total):
        if stage == "Partitioning" and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    assert_equals_in_memory(run(tmp_path / "edges.parquet", report=kill), graph)
    assert not victims
    client.wait_for_workers(2)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_a_failed_run_leaves_the_earlier_result_and_nothing_else(
    run, fault, random, tmp_path, monkeypatch
):
    graph, out = make_graph(random), tmp_path / "out"
    write_graph(graph, tmp_path / "edges.parquet")

    def disk_full(*arguments):
        raise OSError(28, "No space left on device")

    def interrupt(stage, done, total):
        if stage == "Bucketing":
            raise KeyboardInterrupt

    def fail():
        with monkeypatch.context() as patch:
            if fault is OSError:
                patch.setattr(tasks, "bucket_shard", disk_full)
            with pytest.raises(fault):
                run(tmp_path / "edges.parquet", by="src", report=interrupt)

    fail()
    assert not out.exists()
    for _ in range(2):
        run(tmp_path / "edges.parquet")
    before = sorted(out.rglob("*"))
    fail()
    assert (sorted(out.rglob("*")), len(list(out.iterdir()))) == (before, 2)
    assert_equals_in_memory(load_schedule(out), graph)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\nb,c\n", {}, "needs integer ids"),
        ("1,2\n" * 300 + "1,x\n", {}, "edges.txt: line 301 has the id 'x'"),
        ("1,2\n" * 300 + "1\n", {}, "edges.txt: line 301 has 1 column"),
        ("\ufeff# c\r\n" + "10,20\r\n" * 3000 + "1,\r\n", {}, "line 3002 has a missing id"),
        ("0 1\n", {"partition_edges": -5}, "partition_edges must be an integer above 0"),
        ("0 1\n", {"scheduler": "foo://"}, "unknown address scheme"),
        ("4 2\n0 1\n2 3\n", {}, "edges.txt: line 1 may hold counts"),
        ("# Nodes: 2 Edges: 9\n0 1\n", {}, "looks truncated"),
        (
            '# bucketing {"version": 1, "text_ids": true}\n7,8\n',
            {},
            "declares that its ids are text",
        ),
        ("0 1\n", {"edge_width": 4}, "`edge_width` does not apply to text files"),
        ("3 9\n1 2\n2 8\n8 1\n", {"by": "src", "partition_edges": 2}, "line 1 may hold counts"),
        ("0,1\n5,6\n6,7\n", {}, "line 1 may number the columns"),
        ("0 1 2 3\n1 0\n2 0\n3 0\n", {}, "`format='adjacency'`"),
        ("0 1 2 3\n1 2 3 0\n", {}, "`format='edge-index'`"),
        ("10,20\n" * 3000 + "#REF!,2\n", {}, "line 3001 has a missing id"),
        ("10,20\n" * 3000 + "#7,2\n", {}, "line 3001 may be a comment or an edge"),
        ("0 1 2\n", {"format": "adjacency"}, "cannot be read in parts"),
        ("0 1\n", {"deduplicate": True}, "only in memory"),
        ("0 7\n", {"num_nodes": 5}, "7 is not among the declared nodes"),
        ("0 1\n", {"scheduler": None, "memory": "300MB"}, "too small: give `memory='830MB'`"),
        (gzip.compress(b"1 2\n" * 9000, mtime=0)[:-9], {}, "edges.txt: the data is truncated"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_faults_are_named(run, content, options, message, tmp_path):
    (tmp_path / "edges.txt").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    with pytest.raises((ValueError, OSError), match=message):
        run(tmp_path / "edges.txt", **options)
    assert not (tmp_path / "out").exists()


def write_parts(folder, parts):
    for name, content in parts.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pd.DataFrame(content).to_parquet(path)
        else:
            path.write_text(content)
    return folder


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ({"xaa": ",src,dst\n0,5,6\n", "xab": "1,7,6\n2,8,9\n"}, {}),
        ({"xaa": "dst,src\n6,5\n", "xab": "6,7\n9,8\n"}, {"source": "src"}),
        ({"xaa": "a,b\n5,6\n", "xab": "7,6\n8,9\n"}, {"header": True}),
        ({"a": "Export\n5,6\n", "b": "Export 2\n7,6\n8,9\n"}, {}),
        (
            {"a": "src,dst,id,w\n5,6,0,9\n", "b": "src,dst,w,id\n7,6,9,1\n8,9,9,2\n"},
            {"edge_ids": 2},
        ),
        ({"xaa": "0,1\n5,6\n", "xab": "0,1\n7,6\n8,9\n"}, {"header": True}),
        ({"a": "payer,payee\n5,6\n", "b": "payee,payer\n6,7\n9,8\n", "c": "payer,payee\n"}, {}),
        ({"a": {"payer": [5], "payee": [6]}, "b": {"payee": [6, 9], "payer": [7, 8]}}, {}),
        ({"a": "Title\nsrc,dst\n5,6\n", "b": "Title\nTo\tFrom\n6\t7\n9\t8\n"}, {}),
        ({"a": COUNTED + "5 6\n", "b": "7 6\n8 9\n"}, {}),
        ({"a": "", "b": "5 6\n7 6\n", "c": "", "d": "8 9\n", "e": ""}, {}),
        ({"_day=1/a": "src,dst\n5,6\n", "_day=2/a": "src,dst\n7,6\n8,9\n", "_x/a": "1,2\n"}, {}),
    ],
)
def test_a_folder_is_one_table(run, parts, options, tmp_path):
    result = run(write_parts(tmp_path / "in", parts), FUNCTIONS[1], **options)
    assert as_lists(result) == [[1, 2], [9, 6, 6], [8, 5, 7], [2, 0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"edges.csv": "src,dst\n5,6\n", "nodes.csv": "id,label\n5,0\n"}, "nodes.csv: line 1"),
        ({"a": "5,6\n", "b": "x12,y\n7,6\n8,9\n"}, "b: line 1 has the id 'x12'"),
        ({"a": "5,6\n", "b": "7,6,1\n"}, "b: it has 3 columns, the first file 2"),
        ({"a": {"src": [5], "dst": [6]}, "b": {"id": [5], "label": [0]}}, "lacks the first file's"),
        ({"a.csv": "5,6\n", "a.csv~": "5,6\n"}, "look like copies"),
        ({"src=5/a": {"dst": [6], "time": [99]}}, "column 'src' is a folder's name"),
        ({"a": "# Nodes: 4 Edges: 3\n5 6\n", "b": "7 6\n"}, "declares 3 edges, but it has 2"),
        ({"a": "0,1\n5,6\n", "b": "0,1\n7,6\n"}, "every file begins with the same row"),
        ({"a": "5 6\n", "b": "4 2\n7 6\n8 9\n"}, "b: line 1 may hold counts"),
        ({"a": "src,dst\n5,6\n", "b": "user,item\n7,6\n"}, "b: line 1 has the id 'user'"),
        ({"a": "", "b": ""}, "is empty"),
        ({"a": COUNTED + "5 6\n" * 3, "b": COUNTED + "7 6\n"}, "b: .*3 edges, but it has 1"),
        ({"a": COUNTED + "5 6\n", "b": COUNTED + "7 6\n" * 3}, "a: .*3 edges, but it has 1"),
        ({"a": COUNTED + "5 6\n", "b": "7 6\n" * 9}, "a: .*3 edges, but it has 1"),
        ({"a.parquet": {"src": [5], "dst": [6]}, "b.parquet": ""}, "b.parquet: the file is empty"),
        ({"a.csv": "5,6\n", "b.csv.gz": ""}, "b.csv.gz: the file is empty"),
    ],
)
def test_parts_that_do_not_belong_together(run, parts, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(write_parts(tmp_path / "in", parts))


@pytest.mark.parametrize("header", ["", "src,dst\n", "# made today\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_planning_opens_and_studies_a_part_no_more_than_once(header, pack, tmp_path, monkeypatch):
    for part in range(100):
        rows = "".join(f"{part},{row}\n" for row in range(5000))
        (tmp_path / f"part-{part}").write_bytes(pack(f"{header}{rows}".encode()))
    listing = list_files(tmp_path, None, "")
    opens = Mock(wraps=listing.system.open)
    studies = Mock(wraps=text_input.find_outline)
    monkeypatch.setattr(listing.system, "open", opens)
    monkeypatch.setattr(text_input, "find_outline", studies)
    splits = file_input(listing, Wanted(ReadOptions(), None, 10**6)).splits
    assert (opens.call_count, studies.call_count) == (101, 1)
    src, dst = next(splits[57].read())
    assert (set(src), dst.tolist()) == ({57}, list(range(5000)))


def test_numbers_as_headers_and_linked_folders(run, tmp_path):
    folder = write_parts(tmp_path / "in", {"d/a": "3 2\n5 6\n", "d/b": "4 3\n7 6\n"})
    with pytest.raises(ValueError, match="b: the first file's header is numbers"):
        run(folder, header=True)
    (folder / "latest").symlink_to(folder / "d")
    with pytest.raises(ValueError, match="look like copies"):
        run(folder)


def test_a_pattern_chooses_files(run, tmp_path):
    write_parts(tmp_path, {"e10.csv": "7,6\n", "e9.csv": "5,6\n", "nodes.csv": "5,0\n"})
    assert as_lists(run(tmp_path / "e*.csv", FUNCTIONS[1]))[2] == [5, 7]


def test_workers_must_see_the_result(client, tmp_path):
    write_parts(tmp_path, {"edges.csv": "5,6\n"})
    with pytest.raises(ValueError, match="the workers do not see"):
        distributed.degree_bucketing(tmp_path / "edges.csv", "memory://out", scheduler=client)


def test_of_two_runs_at_once_only_the_later_is_kept(run, tmp_path):
    write_parts(tmp_path, {"a.csv": "5,6\n", "b.csv": "1,2\n"})
    result = run(
        tmp_path / "a.csv",
        report=lambda stage, *_: stage == "Reading" and run(tmp_path / "b.csv"),
    )
    assert (result.nids.tolist(), len(list((tmp_path / "out").iterdir()))) == ([6, 5], 2)


def test_a_damaged_result_names_its_file(run, tmp_path):
    write_parts(tmp_path, {"a.csv": "5,6\n"})
    result = run(tmp_path / "a.csv")
    for name, load in (("mids", result.mids.tolist), ("segments", lambda: load_schedule(out))):
        for path in (out := tmp_path / "out").glob(f"data-*/*{name}.npy"):
            path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(ValueError, match=f"{name}.npy is missing, truncated or damaged"):
            load()


def test_termination_leaves_nothing(command, client, monkeypatch):
    def terminate(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)

    Path("a.csv").write_text("5,6\n")
    monkeypatch.setattr(driver, "_bucket", terminate)
    where = ("--out", "out", "--scheduler", client.scheduler.address)
    assert (command("schedule", "a.csv", *where).error, Path("out").exists()) == (143, False)


def test_other_files_are_never_touched(run, tmp_path):
    (tmp_path / "out").mkdir()
    for path in (tmp_path / "edges.csv", tmp_path / "out" / "edges.csv"):
        path.write_text("0,1\n")
    with pytest.raises(ValueError, match="holds other files"):
        run(tmp_path / "edges.csv")
    (tmp_path / "out" / "manifest.json").write_text('{"format_version": 1}')
    with pytest.raises(ValueError, match="no valid manifest"):
        run(tmp_path / "edges.csv")
    with pytest.raises(ValueError, match="overlaps the input"):
        run(tmp_path / "out" / "edges.csv")


def test_the_local_cluster_listens_on_loopback_only():
    with cluster.connect(distributed.Options(memory="1GB")):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_the_command(command, client, random, monkeypatch):
    write_graph(make_graph(random), "edges.parquet")
    for job, where in (
        ("schedule", ["--memory", "1GB"]),
        ("group", ["--scheduler", client.scheduler.address]),
    ):
        in_parts = json.loads(
            command(job, "edges.parquet", "--out", "out", "--json", *where).output
        )
        assert in_parts == json.loads(
            command(job, "edges.parquet", "--json", "--backend", "numba").output
        )
    assert Path("out/manifest.json").exists()
    monkeypatch.setattr(memory, "MIN_SIZE_TO_CHECK", 0)
    monkeypatch.setattr(memory, "machine_memory", lambda: 1000)
    assert (
        "600 edges, which will not fit in memory: give --memory"
        in command("schedule", "edges.parquet").error
    )
    assert "give --memory" in command("schedule", "out").error
