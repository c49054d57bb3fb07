import pytest
from harness.rig import parse_csv
from portable.test_attribution import check_graph_cases

STATS = "Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns)"
HEADERS = {
    "nvtx_sum": f"Time (%),Total Time (ns),Instances,{STATS},Style,Range",
    "nvtx_kern_sum": f"NVTX Range,Style,PID,TID,NVTX Inst,Kern Inst,Total Time (ns),"
    f"{STATS},Kernel Name",
    "nvtx_gpu_proj_sum": "Range,Style,Total Proj Time (ns),Total Range Time (ns),Range Instances,"
    "Proj Avg (ns),Proj Med (ns),Proj Min (ns),Proj Max (ns),Proj StdDev (ns),Total GPU Ops,"
    "Avg GPU Ops,Avg Range Lvl,Avg Num Child",
    "cuda_gpu_kern_sum": f"Time (%),Total Time (ns),Instances,{STATS},Name",
    "cuda_api_sum": f"Time (%),Total Time (ns),Num Calls,{STATS},Name",
    "cuda_gpu_mem_time_sum": f"Time (%),Total Time (ns),Count,{STATS},Operation",
    "cuda_gpu_mem_size_sum": "Total (MB),Count,Avg (MB),Med (MB),Min (MB),Max (MB),"
    "StdDev (MB),Operation",
}


def summary(rig, name):
    return rig.report("out", "--report", name, "--format", "csv")


def test_all_seven_have_nsight_systems_columns(rig):
    rig.run(rig.program("details"), flags=["--api"])

    for name, header in HEADERS.items():
        first, *rows = summary(rig, name).splitlines()
        assert (first, bool(rows)) == (header, True)
        assert all(column in rig.report("out", "--report", name) for column in header.split(","))
    assert summary(rig, "cuda_gpu_mem_size_sum").splitlines()[1] == (
        "3.146,3,1.049,1.049,1.049,1.049,0.000,[CUDA memcpy Host-to-Device]"
    )


def test_ranges_go_by_name_and_every_enclosing_one_gets_the_kernel(rig):
    pid = rig.run(rig.program("steps"), 4).run["processes"][0]["pid"]

    rows = parse_csv(summary(rig, "nvtx_kern_sum"))
    assert {(row["PID"], row["TID"]) for row in rows} == {(pid, pid)}
    columns = ["NVTX Range", "Kernel Name", "NVTX Inst", "Kern Inst", "Total Time (ns)"]
    assert [tuple(row[name] for name in columns) for row in rows] == [
        (None, "spin", 0, 1, 50_000),
        (":backward", "spin", 4, 4, 2_400_000),
        (":forward", "spin", 4, 4, 800_000),
        (":forward", "other", 4, 4, 400_000),
        (":layer", "spin", 8, 8, 3_200_000),
        (":step", "spin", 4, 8, 3_200_000),
        (":step", "other", 4, 4, 400_000),
    ]
    projected = {row["Range"]: row for row in parse_csv(summary(rig, "nvtx_gpu_proj_sum"))}
    assert list(projected[":step"].values())[-4:] == [12, "3.0", "0.0", "2.0"]
    assert projected[":layer"]["Proj Med (ns)"].startswith("40")


@pytest.mark.parametrize(
    ("view", "flag"),
    [
        (["--report", "cuda_api_sum"], "--api"),
        (["--by", "api"], "--api"),
        (["--report", "cuda_gpu_mem_time_sum"], "--no-memory"),
    ],
)
def test_a_view_of_what_was_not_collected_names_the_flag(rig, view, flag):
    rig.run(rig.program("steps"), 1, flags=["--no-memory"])

    assert flag in rig.kerntally("report", "out", *view, status=2).stderr


def test_marks_and_calls_have_views(rig):
    rig.run(rig.program("details"), flags=["--api"])

    assert rig.report("out", "--by", "mark").splitlines()[5].split() == [
        "token",
        "in",
        "batch",
        "4",
        "-4",
        "1.5",
        "8",
    ]
    assert rig.report("out", "--by", "api").splitlines()[5].startswith("cuCtxSynchronize in wait")


def test_source_node_ids_label_nested_graphs(rig):
    env = {"SIM_CUPTI_VERSION": 130501, "SIM_SOURCE_NODE_IDS": 1}

    check_graph_cases(rig.run(rig.program("graphs"), env=env))
