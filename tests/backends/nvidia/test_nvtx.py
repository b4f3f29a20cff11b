"""NVTX in both directions, with NVIDIA's own headers and its Python package."""

import pytest

from tests.backends.nvidia.building import CUDA_13, CUPTI_12, CXX, STAND_INS, require_tools, run
from tests.backends.nvidia.test_real_cupti import holds
from tests.helpers import python
from tests.importers.written_traces import cells


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    require_tools()
    folder = tmp_path_factory.mktemp("nvtx")
    for name in ("annotated", "nvtx_tool"):
        run(
            *CXX,
            "-Wno-cast-function-type",
            "-shared",
            "-fPIC",
            "-o",
            folder / f"{name}.so",
            STAND_INS / f"{name}.cpp",
        )
    return folder


def test_our_declarations_match_the_headers():
    require_tools()
    core = {"END": "RangeEnd", "POP": "RangePop"}
    for ours, theirs in {"MARK": "Mark", "START": "RangeStart", "PUSH": "RangePush"}.items():
        core |= {f"{ours}_{kind.upper()}": theirs + kind for kind in ("Ex", "A", "W")}
    claims = [f"int(NV_{ours}) == int(NVTX_CBID_CORE_{theirs})" for ours, theirs in core.items()]
    claims += [
        "sizeof(nv_event) == sizeof(nvtxEventAttributes_t) && NV_UNTRACKED == NVTX_NO_PUSH_POP_TRACKING",
        "offsetof(nv_event, message_type) == offsetof(nvtxEventAttributes_t, messageType)",
        "offsetof(nv_event, message) == offsetof(nvtxEventAttributes_t, message)",
    ]
    holds(CUDA_13, ["nvtx3/nvToolsExt", "nvtx_abi"], claims)


def tree(profile):
    names = dict(cells(profile.regions, "id", "name"))
    return [(name, names.get(parent)) for name, parent in cells(profile.regions, "name", "parent")]


def test_the_python_packages_ranges_nest_with_regions_and_hold_their_commands(profiled):
    ran = profiled("""
        import nvtx
        cuda = Cuda()
        @nvtx.annotate(domain="library")
        def forward():
            cuda.spin(MS)
            with gp.region("inner"), nvtx.annotate("aten::mm, seq = 3, op_id = 41"):
                cuda.spin(MS)
            cuda.spin(MS)
        forward()
        nvtx.push_range("from before")
        with gp.Session():
            with gp.region("step"):
                forward()
                cuda.spin(MS)
            nvtx.pop_range()
            nvtx.push_range("left open")
            cuda.spin(MS)
        """)
    profile = ran.profile
    nested = [("step", None), ("forward", "step"), ("inner", "forward"), ("aten::mm", "inner")]
    assert tree(profile) == [*nested, ("left open", None)]
    assert profile.regions["end_ns"].isna().tolist() == [False] * 4 + [True]
    assert (profile.commands["region"].tolist(), profile.notes) == ([1, 3, 1, 0, 4], [])


def test_every_kind_of_range_of_a_library_in_c(profiled, built):
    profile = profiled(f"""
        with gp.Session():
            ctypes.CDLL("{built}/annotated.so").every_kind()
        """).profile
    flat = ("a", "w", "unnamed", "plain", "started", "plain", "模型", "outer")
    assert tree(profile) == [
        *((name, None) for name in flat),
        *(("模型", "outer"), ("kept", None), ("kept wide", "kept"), ("between", "kept wide")),
        *(("handed over", None), ("after", None)),
    ]
    ends = dict(cells(profile.regions, "name", "end_ns"))
    assert (ends["kept"] <= ends["between"] <= ends["kept wide"], None in ends.values()) == (True, False)


def test_ranges_too_deep_are_noted_and_the_program_sees_no_tool(profiled, built):
    ran = profiled(f"""
        library = ctypes.CDLL("{built}/annotated.so")
        with gp.Session():
            results = [library.push(b"\\xff") for _ in range(200)] + [library.pop() for _ in range(199)]
        print(set(results), "NVTX_INJECTION64_PATH" in os.environ)
        """)
    assert (ran.printed, ran.noted("NVTX ranges were left out")) == ("{-2} False", True)
    assert ran.profile.regions["end_ns"].isna().tolist() == [True] + [False] * 127


def test_another_tool_keeps_the_ranges_and_gets_our_regions(profiled, built):
    script = f"""
        @gp.region("decorated")
        def work():
            ctypes.CDLL("{built}/annotated.so").push(b"theirs")
        def generator():
            with gp.region("généré"):
                yield
        with gp.region("no session"):
            next(pending := generator())
        with gp.Session():
            next(pending, None)
            work()
        """
    ran = profiled(script, env={"NVTX_INJECTION64_PATH": str(built / "nvtx_tool.so")})
    told = "start no session,start généré,end 1,end 2,start decorated,push theirs,end 3"
    assert (ran.printed.splitlines(), tree(ran.profile)) == (told.split(","), [("decorated", None)])


def test_nsight_started_from_our_process_gets_the_ranges(profiled, built):
    ran = profiled(f"""
        os.environ["CUDA_INJECTION64_PATH"] = "{built}/nvtx_tool.so"
        child = "import ctypes; ctypes.CDLL('{built}/annotated.so').push(b'child')"
        os.system(f'{{sys.executable}} -c "{{child}}"')
        with gp.Session():
            pass
        """)
    assert ran.printed == "push child"


@pytest.mark.parametrize("tool", ["/no/such/tool.so", "libm.so.6", CUPTI_12 / "lib/libcupti.so.12"])
def test_a_tool_that_does_not_answer_changes_nothing(tool):
    script = f"""
        import os
        os.environ["NVTX_INJECTION64_PATH"] = "{tool}"
        import gpuprof_nb as gp
        with gp.region("a"):
            print(gp.region("b")(lambda: "done")())
        """
    assert python(script).strip() == "done"


def test_a_machine_without_nvidias_driver_keeps_its_environment():
    script = (
        "import os, gpuprof_nb._backends.nvidia.libraries as own; os.system('echo [$NVTX_INJECTION64_PATH]')"
    )
    printed, absence = python(f"{script}; print(own.absence())").splitlines()
    assert (printed == "[]") == (absence != "None")
