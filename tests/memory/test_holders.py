"""`gp.memory()`. `block(n)` is a tensor of n bytes."""

import pytest

from tests.helpers import python

BLOCK = "def block(size): return torch.zeros(size, dtype=torch.uint8)"


@pytest.fixture(autouse=True)
def with_blocks(request):
    if "notebook" in request.fixturenames:
        request.getfixturevalue("notebook").run(BLOCK)


def test_variables_attributes_containers_and_closures_go_by_name_the_largest_first(notebook):
    notebook.run("""
        import collections, functools, types
        class Slotted:
            __slots__ = ("slot", "unset")
            of_class = block(3)
        def make():
            kept = block(5)
            return lambda given=block(4): kept
        def counting():
            inner = block(2)
            yield
        x, spot, slotted, function = block(11), types.SimpleNamespace(a=[0, block(10)]), Slotted(), make()
        slotted.slot, cache = block(9), {"one": block(8), (1, "b"): collections.deque([block(7)])}
        many, cached = [block(100) for _ in range(20)], functools.cache(block)
        cached(6), next(paused := counting())
        as_numpy = block(1).numpy()
    """)
    assert notebook.rows("gp.memory()", "holder", "device", "bytes", "arrays") == [
        ("many[*]", "cpu", 2000, 20),
        ("x", "cpu", 11, 1),
        ("spot.a[1]", "cpu", 10, 1),
        ("slotted.slot", "cpu", 9, 1),
        ("cache['one']", "cpu", 8, 1),
        ("cache[(1, 'b')][0]", "cpu", 7, 1),
        ("cached", "cpu", 6, 1),
        ("function.<closure kept>", "cpu", 5, 1),
        ("function.__defaults__[0]", "cpu", 4, 1),
        ("Slotted.of_class", "cpu", 3, 1),
        ("paused.<local inner>", "cpu", 2, 1),
        ("as_numpy", "cpu", 1, 1),
    ]


def test_shared_memory_counts_once_and_names_the_others_that_keep_it(notebook):
    notebook.run("""
        early = (whole := block(1000))[:10]
        lone_view, twice = block(500)[:1], dict.fromkeys("ab", block(300))
        host = np.zeros(200, np.uint8)
        borrowed, overlapping = torch.from_numpy(host), torch.from_numpy(host[50:])
        many = [block(10) for _ in range(9)]
        last = [[many[-1]]]
    """)
    assert notebook.rows("gp.memory()", "holder", "bytes", "also_held_by") == [
        ("whole", 1000, "early"),
        ("lone_view", 500, ""),
        ("twice['a']", 300, "twice['b']"),
        ("borrowed", 200, "overlapping"),
        ("many[*]", 90, "last (10 B)"),
    ]


def test_a_model_has_its_parameters_gradients_and_buffers_and_an_optimiser_its_state(notebook):
    notebook.run("""
        optimizer, layer = None, lambda: nn.Linear(10, 10, False)
        model = nn.Sequential(layer(), nn.Sequential(nn.Sequential(layer())))
        model.append(layer())[2].weight = model[0].weight
        model[1].register_buffer("mask", block(7))
        model[1][0].seen = block(5)
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        model(torch.ones(10)).sum().backward()
        optimizer.step()
        with warnings.catch_warnings(action="ignore"):
            scripted = torch.jit.script(nn.Sequential(nn.Linear(3, 1, False)))
    """)
    assert notebook.rows("gp.memory()", "holder", "bytes", "also_held_by")[:3] == [
        ("model.parameters()", 800, "optimizer"),
        ("model.parameters()[*].grad", 800, "optimizer"),
        ("optimizer.state", 800, ""),
    ]
    held = notebook.held()
    assert (held["scripted.parameters()"], held["model.buffers()"], held["model[1][0].seen"]) == (12, 7, 5)


def test_a_stored_loss_keeps_its_graph_until_the_backward_pass(notebook):
    notebook.run("""
        class Own(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(block(70))
                context.other = block(7)
                return x + 1
        weight = torch.ones(1000, requires_grad=True)
        losses = [weight.sin().exp().sum() for _ in range(10)]
        with torch.autograd.graph.saved_tensors_hooks(lambda x: [x], lambda x: 1 / 0):
            packed = weight.clone().sin().sum()
        own = Own.apply(torch.ones(1, requires_grad=True))
    """)
    held = notebook.held()
    assert (held["losses[*].grad_fn"], held["packed.grad_fn"], held["own.grad_fn"]) == (40_000, 4000, 81)
    assert notebook.sharers()["weight"] == "losses, packed"
    assert "Store its .detach()" in notebook.get("repr(gp.memory())")
    notebook.run("sum(losses).backward()")
    held = notebook.held()
    assert "losses[*].grad_fn" not in held and held["weight.grad"] == 4000


def test_sparse_quantised_and_wrapped_tensors_count_what_they_store_and_meta_ones_nothing(notebook):
    notebook.run("""
        class Wrapper(torch.Tensor):
            __torch_dispatch__ = classmethod(lambda *_: 1 / 0)
        with warnings.catch_warnings(action="ignore"):
            coo = torch.sparse_coo_tensor([[0, 5], [1, 2]], [1.0, 2.0], (10**6, 10**6))
            csr = torch.sparse_csr_tensor([0, 1, 1], [5], [1.0], (2, 10**6))
            small = torch.quantize_per_tensor(torch.ones(30), 1.0, 0, torch.qint8)
        wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (10**6,))
        wrapper.inner, storage = block(20), block(10).untyped_storage()
        meta, empty, repeated = torch.ones(10**6, device="meta"), block(0), block(1).expand(10**6)
    """)
    assert notebook.held() == {
        "coo": 40,
        "csr": 36,
        "small": 30,
        "wrapper.inner": 20,
        "storage": 10,
        "repeated": 1,
    }


def test_a_cells_output_is_named_and_the_advice_frees_it(notebook):
    count = notebook.run("block(900)").content["execution_count"]
    assert notebook.rows("gp.memory()", "holder", "also_held_by") == [(f"Out[{count}]", f"_, _{count}")]
    notebook.run("x = _\n1")
    assert notebook.sharers() == {"x": f"Out[{count}], __, _{count}"}
    assert f"%xdel _{count} deletes Out[{count}]" in notebook.get("repr(gp.memory())")
    notebook.run(f"%xdel _{count}")
    assert notebook.held() == {}
    notebook.run("block(800)")
    notebook.run("%reset -f out")
    assert notebook.held() in ({"get_ipython().user_ns_hidden['_']": 800}, {})  # by IPython's version


def test_the_last_tracebacks_variables_are_named_and_the_advice_frees_them(notebook):
    notebook.attempt("def train():\n    batch = block(900)\n    nn.Flatten(5)(batch)\ntrain()")
    assert notebook.rows("gp.memory()", "holder", "bytes", "also_held_by") == [
        ("last traceback, train(): batch", 900, "")
    ]
    assert "traceback.clear_frames(sys.last_traceback)" in notebook.get("repr(gp.memory())")
    notebook.run("traceback.clear_frames(sys.last_traceback)")
    assert notebook.held() == {}


def test_it_runs_none_of_the_users_code(notebook):
    notebook.run("""
        calls = []
        def spy(name):
            return lambda *_, **__: calls.append(name) or 1
        NAMES = "getattr getattribute repr str hash eq len bool iter getitem instancecheck subclasscheck del"
        TRAPS = {f"__{name}__": spy(name) for name in NAMES.split()}
        TRAPS |= {name: property(spy(name)) for name in ("__class__", "__dict__", "items", "grad", "device")}
        Meta = type("Meta", (type,), {name: trap for name, trap in TRAPS.items() if name != "__del__"})
        def trapped(base, **more):
            return Meta("Trapped", (base,), TRAPS | more)
        plain, items, entries = (trapped(base)() for base in (object, list, dict))
        object.__setattr__(plain, "x", block(50))
        list.append(items, block(40))
        dict.__setitem__(entries, plain, block(30))
        overrides = {name: classmethod(spy(name)) for name in ("__torch_function__", "__torch_dispatch__")}
        Tensor = type("Tensor", (torch.Tensor,), overrides | {"grad": TRAPS["grad"], "__len__": spy("len")})
        tensor = torch.Tensor._make_subclass(Tensor, block(20), dispatch_device=True, dispatch_layout=True)
        module = trapped(nn.Module, __init__=lambda _: None)()
        object.__setattr__(module, "_buffers", {"b": block(10)})
        class Mode(torch.overrides.TorchFunctionMode):
            __torch_function__ = spy("mode")
        proxy = weakref.proxy(plain)
        calls.clear()
        with Mode():
            found = gp.memory()
        seen = calls.copy()
    """)
    assert notebook.get("seen") == []
    assert notebook.rows("found", "holder", "bytes") == [
        ("plain.x", 50),
        ("items[0]", 40),
        ("entries[*]", 30),
        ("tensor", 20),
        ("module.buffers()", 10),
    ]


def test_it_keeps_nothing_alive_and_frees_nothing(notebook):
    notebook.run("""
        gc.disable()
        def work():
            local = torch.ones(10, requires_grad=True).exp()
            watched = torch.multiprocessing.reductions.StorageWeakRef(local.untyped_storage())
            found = gp.memory()
            del local
            return found, watched.expired()
        cycle = [block(70)]
        cycle.append(cycle)
        del cycle
        found, is_freed = work()
    """)
    assert notebook.get("(is_freed, gc.isenabled())") == (True, False)
    assert dict(notebook.rows("found", "holder", "bytes")) == {
        "(no name)": 70,
        "work(): local": 40,
        "work(): local.grad_fn": 40,
    }


def test_cycles_deep_nesting_and_much_plain_data_hide_nothing(notebook):
    notebook.run("""
        deep = block(30)
        for _ in range(5000):
            deep = [deep]
        ring = {"x": block(20)}
        ring["ring"] = ring
        rows = [{"n": n, "pair": (n, [n])} for n in range(5000)]
        rows[4000]["pair"][1].append(block(10))
        doubling = [1]
        for _ in range(50):
            doubling = [doubling] * 200
    """)
    assert notebook.held() == {"deep" + "[0]" * 32 + "…": 30, "ring['x']": 20, "rows[4000]['pair'][1][1]": 10}


def test_a_name_stays_text_in_html(notebook):
    notebook.run("keys = {'<script>': block(1)}")
    assert "keys[&#x27;&lt;script&gt;&#x27;]" in notebook.get("gp.memory()._repr_html_()")


def test_a_gpus_allocator_accounts_for_the_rest_and_is_asked_only_once_it_is_in_use(notebook):
    notebook.run("""
        from unittest import mock
        answers = dict(device_count=lambda: 1, memory_allocated=lambda _: 300, memory_reserved=lambda _: 1000)
        with mock.patch.multiple(torch.cuda, **answers):
            unused = gp.memory()
            with mock.patch.object(torch.cuda, "_initialized", True):
                used = gp.memory()
    """)
    assert notebook.get("len(unused)") == 0
    assert notebook.rows("used", "holder", "device", "bytes") == [
        ("(PyTorch's cache)", "cuda:0", 700),
        ("(inside PyTorch)", "cuda:0", 300),
    ]


def test_in_a_script_it_knows_pyopencl_and_never_asks_a_released_buffer(any_opencl):
    script = """
        import sys, gpuprof_nb as gp
        assert gp.memory().empty and not {"torch", "pyopencl", "cupy", "jax"} & sys.modules.keys()
        import pyopencl as cl, pyopencl.array as cla, pyopencl.tools as tools
        context = cl.create_some_context(interactive=False)
        queue = cl.CommandQueue(context)
        array = cla.empty(queue, 9000, "u1")
        view, part = array[10:], cl.Buffer(context, 1, 8192).get_sub_region(4096, 4096)
        pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
        shared_pool = tools.SVMPool(tools.SVMAllocator(context, 0, queue=queue))
        def make():
            return pool.allocate(4095), shared_pool(2048), cl.SVMAllocation(context, 1000, 0, 1)
        pooled, shared, plain = make()
        released = [*make(), cl.Buffer(context, 1, 500), array.data.get_sub_region(0, 128)]
        for one in released:
            one.release()
        def main():
            local = cl.Buffer(context, 1, 100)
            print(gp.memory().astype(object).fillna("").values.tolist())
        main()
    """
    assert python(script) == str(
        [
            ["array", "opencl:0", 9000, 1, "view"],
            ["part", "opencl:0", 8192, 1, ""],
            ["pooled", "opencl:0", 4095, 1, ""],
            ["shared", "opencl", 2048, 1, ""],
            ["plain", "opencl", 1000, 1, ""],
            ["main(): local", "opencl:0", 100, 1, ""],
        ]
    )


def test_the_arrays_of_cupy_and_jax(notebook):
    """The stand-ins have the modules, classes and fields of CuPy 14 and JAX 0.10."""
    notebook.run("""
        from types import SimpleNamespace as Plain
        from unittest import mock
        def kind(*fields, **methods):
            def init(self, *values):
                for name, value in zip(fields, values):
                    setattr(self, name, value)
            return type("Kind", (), {"__slots__": fields, "__init__": init, **methods})
        Memory, Pointer, Base = kind("ptr", "size", "device_id"), kind("mem"), kind("data", "base")
        Array = type("ndarray", (Base,), {"data": property(lambda _: 1 / 0)})
        def shard(number, address, is_ready=True):
            client = Plain(platform_version="cuda 12090")
            device = Plain(platform="gpu", local_hardware_id=number, client=client)
            pointer = lambda: address // is_ready
            return Plain(
                device=device, is_ready=lambda: is_ready, unsafe_buffer_pointer=pointer,
                on_device_size_in_bytes=lambda: 100
            )
        Jax = kind("_arrays")
        modules = {
            "cupy._core.core": Plain(_ndarray_base=Base),
            "cupy.cuda.memory": Plain(MemoryPointer=Pointer, BaseMemory=Memory),
            "jax._src.array": Plain(ArrayImpl=Jax),
        }
        view = Base(Pointer(Memory(4096, 512, 1)))
        view.base = whole = Array.__new__(Array)
        Base.data.__set__(whole, Pointer(Memory(4096, 512, 1))), setattr(whole, "base", None)
        sharded, deleted, pending = Jax([shard(0, 64), shard(1, 64)]), Jax(None), Jax([shard(2, 64, False)])
        with mock.patch.dict(sys.modules, modules):
            found = gp.memory()
    """)
    assert notebook.rows("found", "holder", "device", "bytes", "also_held_by") == [
        ("whole", "cuda:1", 512, "view"),
        ("pending", "cuda:2", 100, ""),
        ("sharded", "cuda:0", 100, ""),
        ("sharded", "cuda:1", 100, ""),
    ]
