from collections import Counter

import pytest
from harness.python import SCRIPTS, needs

FLAGS = ["--annotate", "torch"]
LAYER = {"": 2, " > query": 1, " > key": 1, " > mlp > 0 (Leaf)": 1, " > mlp > 2 (Leaf)": 1}
LAYERS = {f"Model > encoder > layer.{n}{it}": LAYER[it] for n in [0, 1] for it in LAYER}
MARKS = {"Model > shared": 2, **LAYERS}


def spins(results, way):
    """The marks' kernels by path, below the range `way`."""
    counts = Counter()
    for row in results.table("kernels.csv"):
        first, _, rest = row["path"].partition(" > ")
        if row["kernel"] == "spin" and first == way:
            counts[rest] += row["count"]
    return dict(counts)


def passes(forward=1, backward=1, under=""):
    """Each also has a mark in the loss, which is in no module."""
    return {
        under.removesuffix(" > "): forward,
        f"{under}backward": backward,
        **{f"{under}forward > {path}": count * forward for path, count in MARKS.items()},
        **{f"{under}backward > {path}": count * backward for path, count in MARKS.items()},
    }


def test_an_unedited_script_gets_ranges_forward_and_backward(bare_python):
    needs("torch")
    results = bare_python.launched("training.py", flags=FLAGS)

    assert results.process.stdout == bare_python.alone("training.py").stdout != ""
    assert "kerntally: back" not in results.process.stderr
    # The loader's worker calls a module, and stays out of the results.
    assert results.counts["unbalanced_pops"] == 0
    assert results.run["processes"][0]["overhead"]["annotation_ns"] > 0
    assert spins(results, "train") == passes(2, 2) | {"optimizer": 2}
    calls = results.column("calls")
    assert [calls[f"train > {it}"] for it in ["data loading", "clip gradients"]] == [3, 2]
    assert calls["train > backward > Model > encoder > layer.1"] == 2
    assert spins(results, "closure") == passes(under="optimizer > ") | {"optimizer": 2}
    assert spins(results, "twice") == passes(backward=2)
    assert spins(results, "queued") == passes(2, 2)
    assert spins(results, "after") == spins(results, "tagged") == passes()
    hooked = spins(results, "hooked")
    assert {path.replace(" > own", ""): count for path, count in hooked.items()} == passes()
    assert sum(count for path, count in hooked.items() if "own" in path) == 6

    reached = {"backward": 1, "backward > Model > shared": 1} | {
        f"backward > Model > encoder > layer.1{it}": 1 for it in LAYER if it != " > key"
    }
    assert {it: n for it, n in spins(results, "partial").items() if "backward" in it} == reached

    again = {
        f"backward > {it.replace('encoder', 'encoder > recompute')}": n for it, n in LAYERS.items()
    }
    for way in ["reentrant", "checkpoint"]:
        assert spins(results, way) == passes() | again
        layer = "layer.1 > mlp > 0 (Leaf)"
        assert calls[f"{way} > backward > Model > encoder > {layer}"] == 1
        assert calls[f"{way} > backward > Model > encoder > layer.1"] == 1
        assert calls[f"{way} > backward > Model > encoder > recompute > {layer}"] == 1

    threaded = {it: n for it, n in spins(results, "threaded").items() if "backward" in it}
    assert threaded == {it: 3 * n for it, n in passes().items() if "backward" in it}
    left, right = (
        sum(
            n
            for it, n in spins(results, "towers").items()
            if f"backward > Sequential > {side}" in it
        )
        for side in [0, 1]
    )
    assert left == right == 24
    assert spins(results, "recorded") == {"outer": 1, "outer > inner > forward > Leaf": 1}

    assert spins(results, "foreign") == {"backward > Leaf": 2}
    # On a GPU the graph of gradients is another thread's, and one of its nodes is in no module.
    penalty = spins(results, "penalty")
    assert penalty.pop("backward", 0) <= 1 and penalty.pop("backward > Leaf") in [2, 3]
    assert penalty == {"forward > Leaf": 1}
    assert spins(results, "failures")["forward > Leaf"] == 1


def test_no_graph_is_broken_or_compiled_again(python):
    needs("torch")
    expected = python.alone("compiling.py").stdout
    automatic = python.launched("compiling.py", flags=FLAGS)
    by_hand = python.launched("compiling.py", "by-hand", out="by-hand")

    assert expected.startswith("whole 1 0\n")
    assert automatic.process.stdout == by_hand.process.stdout == expected
    for results in [automatic, by_hand]:
        assert {"forward > Sequential > 9 (Block)", "backward", "compile"} <= set(results.ranges)


def test_our_own_annotations_break_no_graph(python):
    needs("torch")
    program = """
        import kerntally, torch
        from kerntally import monitoring

        @kerntally.annotate("decorated")
        def inner(x):
            with kerntally.annotate("new", color="red"), monitoring.annotate("scope", module="m"):
                return x + 1

        compiled = torch.compile(lambda x: inner(x) * 2, backend="eager", fullgraph=True)
        with kerntally.annotate("outside"):
            print(compiled(torch.ones(1)).item())
    """
    results = python.launched(program)

    assert results.process.stdout == python.alone(program).stdout == "4.0\n"
    assert list(results.ranges) == ["outside"]


def test_one_model_is_annotated_by_hand_and_that_is_undone(python):
    needs("torch")
    program = """
        import copy, kerntally, layers, torch
        from torch.cuda.nvtx import range as in_range

        (model, x), (other, _) = layers.make(), layers.make()
        patched = lambda: [torch.nn.Module.__call__, torch.autograd._engine_run_backward]
        before = patched()
        def step(name, model):
            with in_range(name):
                layers.mark(model(x)).sum().backward()

        with kerntally.annotate_modules(model):
            kerntally.annotate_modules(model).remove()
            step("chosen", model)
            step("other", copy.deepcopy(model))
            step("part", model.encoder.layer[0].key)
        step("undone", model)
        assert patched() == before
    """
    results = python.launched(program)

    assert spins(results, "chosen") == passes()
    assert spins(results, "other") == {"": 15, "backward": 15}
    assert spins(results, "part")["backward > encoder.layer.0.key"] == 1
    assert spins(results, "undone") == {"": 30}
    assert spins(python.launched(program, flags=FLAGS, out="both"), "chosen") == passes()


def test_unusual_modules_and_interrupts_do_no_harm(python):
    needs("torch")
    program = """
        import copy, dataclasses, pickle, signal
        import kerntally, layers, torch
        from torch import nn

        @dataclasses.dataclass
        class Unhashable(nn.Module):
            def __post_init__(self):
                super().__init__()
                self.scripted, self.range = torch.jit.script(Decorated()), kerntally.annotate("own")

            def forward(self, x):
                with self.range:
                    return layers.Leaf().to(x.device)(self.scripted(x))

        class Decorated(nn.Module):
            @kerntally.annotate("decorated")
            def forward(self, x):
                with torch.profiler.record_function("recorded"):
                    return torch.relu(x)

        first, second, weight = Unhashable(), Unhashable(), torch.ones(4, requires_grad=True).t()
        for model in [first, second] * 20:
            model(weight).sum().backward()
        pickle.dumps([copy.deepcopy(first.range), torch.nn.utils.get_total_norm])
        assert pickle.loads(pickle.dumps(nn.Identity().__call__))(1) == 1
        with torch.cuda.nvtx.range("forward"):
            layers.gpu.spin()

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        deep = nn.Sequential(*(nn.Sequential(nn.Identity()) for _ in range(50)))
        optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))])
        for number in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002 + number * 1e-6)
                while True:
                    deep(weight) if number % 2 else optimizer.step()
            except KeyboardInterrupt:
                pass
        layers.gpu.spin()
    """
    results = python.launched(program, flags=FLAGS)

    calls = results.column("calls")
    for model in ["Unhashable", "Unhashable (2)"]:
        assert calls[f"forward > {model} > own > scripted"] == 20
        assert calls[f"backward > {model} > Leaf"] == 20
    others = {path: n for path, n in results.kernel_counts().items() if "Leaf" not in path}
    assert others == {"forward": 1, "(no range)": 1}


def test_an_interrupt_at_any_point_of_a_models_first_step_leaves_it_usable(python):
    needs("torch")
    program = """
        import gc, itertools, sys
        import layers, torch
        from torch import nn

        def step(model):
            model(torch.ones(4, requires_grad=True)).sum().backward()

        # Python raises it as a function begins, and after a call into C.
        def interrupt(frame, event, _):
            is_ours = "/_torch/" in frame.f_code.co_filename
            if is_ours and event in ["call", "c_return"] and next(points) == chosen:
                raise KeyboardInterrupt

        gc.disable()
        for chosen in itertools.count():
            model, points = nn.Sequential(nn.Sequential(layers.Leaf())), itertools.count()
            try:
                sys.setprofile(interrupt)
                step(model)
                break
            except KeyboardInterrupt:
                step(model)
            finally:
                sys.setprofile(None)
        layers.gpu.spin()
        print(chosen)
    """
    results = python.launched(program, flags=FLAGS)

    assert int(results.process.stdout) > 50 and "Exception" not in results.process.stderr
    others = {path: n for path, n in results.kernel_counts().items() if "Leaf" not in path}
    assert others == {"(no range)": 1}


def test_a_module_that_is_called_again_has_no_frame_and_keeps_its_place(python):
    needs("torch")
    program = """
        import sys, layers, unittest
        from torch import nn

        class Inner(nn.Module):
            def forward(self, x, *, fails=False):
                layers.gpu.spin()
                if fails:
                    raise KeyError(x)
                return sys._getframe(2).f_code.co_name

        class Loss(Inner):
            pass

        class Outer(nn.Module):
            def forward(self, name):
                with unittest.TestCase().assertRaises(KeyError):
                    getattr(self, name)(1, fails=True)
                return getattr(self, name)(x=1), Loss()(1)

        outer, callers = Outer(), set()
        # Each gets the address of the one before.
        for name in ["first", "second", "third"]:
            setattr(outer, name, Inner())
            callers.add([outer(name) for _ in range(5)][-1][0])
            delattr(outer, name)
        print(*callers)
    """
    results = python.launched(program, flags=FLAGS)

    assert results.process.stdout == "forward\n"
    assert spins(results, "forward") == {
        "Outer > Loss": 15,
        **{f"Outer > {name}": 10 for name in ["first", "second", "third"]},
    }


def test_modules_keep_their_calls_and_kernels_in_a_budgets_gaps(python):
    needs("torch")
    program = """
        import ctypes, layers
        from torch.cuda.nvtx import range as in_range

        model, x = layers.make()
        while not ctypes.CDLL(None).kerntally_python_state() & 4:
            layers.mark(model(x)).sum().backward()
        with in_range("gap"):
            for _ in range(5):
                layers.mark(model(x)).sum().backward()
    """
    results = python.launched(program, flags=[*FLAGS, "--budget", "0.01%"])

    assert results.ranges["gap"]["timed_kernels"] == 0
    assert spins(results, "gap") == passes(5, 5)
    assert results.column("calls")["gap > forward > Model > encoder > layer.1 > key"] == 5


def test_children_are_annotated_and_an_existing_sitecustomize_still_runs(rig, bare_python):
    needs("torch")
    (rig.folder / "site").mkdir()
    (rig.folder / "site" / "sitecustomize.py").write_text("greeting = 'hello'")
    program = """
        import importlib.util, os, subprocess, sys, sitecustomize

        assert sitecustomize.greeting == "hello" and importlib.util.find_spec("torch")
        assert not any(name.startswith(("torch", "_kerntally")) for name in sys.modules)
        own_path = {"PYTHONPATH": os.environ["PYTHONPATH"].split(":")[1]}
        child = "import layers; model, x = layers.make(); model(x)"
        subprocess.run([sys.executable, "-c", child], check=True, env=os.environ | own_path)
    """
    env = {"PYTHONPATH": f"{SCRIPTS}:site"}
    results = bare_python.launched(program, flags=FLAGS, env=env)

    assert spins(results, "forward") == MARKS


@pytest.mark.parametrize("way", ["run", "env"])
def test_a_python_without_torch_imports_nothing_more(rig, bare_python, way):
    words = [bare_python.path, "-c", "import sys; print(sorted(sys.modules), sys.path)"]
    script = {"run": '"$0" run -o out "$@"', "env": 'eval "$("$0" env)"; "$@"'}[way]
    plain = rig.execute(*words).stdout
    annotated = rig.execute(
        "sh", "-c", script, rig.command, *words, env={"KERNTALLY_ANNOTATE": "torch"}
    )

    assert annotated.stdout.replace("'sitecustomize', ", "") == plain.replace(
        "'sitecustomize', ", ""
    )
    assert "'sitecustomize'" in annotated.stdout


def test_a_torch_that_cannot_be_annotated_still_imports(rig, bare_python):
    (rig.folder / "torch.py").write_text("answer = 42")
    done = rig.kerntally("run", *FLAGS, *bare_python.words("import torch; print(torch.answer)"))

    assert done.stdout == "42\n" and "--annotate torch adds no ranges here" in done.stderr
    assert "--annotate torch added no range" in done.stderr


def test_a_backward_kernel_gets_the_line_of_its_forward_operation(bare_python, rig):
    needs("torch")
    (rig.folder / "site-packages").mkdir()
    (rig.folder / "site-packages" / "installed.py").write_text(
        "import gpu, torch\n"
        "class Mark(torch.autograd.Function):\n"
        "    forward = staticmethod(lambda _, x: (gpu.library.launch(10), x.view(1))[1])\n"
        "    backward = staticmethod(lambda _, x: (gpu.library.launch(10), x)[1])\n"
    )
    program = """
        import gpu, installed, layers, torch

        gpu.start()
        x = torch.ones(1, requires_grad=True, device=layers.DEVICE)
        x = installed.Mark.apply(x)
        for _ in range(2):
            x = installed.Mark.apply(x)
        x.sum().backward()
    """
    env = {"PYTHONPATH": f"{SCRIPTS}:site-packages"}
    rows = bare_python.launched(program, flags=FLAGS, env=env).table("lines.csv")

    ours = [it for it in rows if (it["library_file"] or "").endswith("installed.py")]
    found = {(it["path"], it["line"], it["library_line"]): it["kernels"] for it in ours}
    assert found == {
        **{("(no range)", 6, 3): 1, ("(no range)", 8, 3): 2},
        **{("backward", 6, 4): 1, ("backward", 8, 4): 2},
    }
    assert {it["line"] for it in rows if it["path"] == "backward"} <= {6, 8, 9}
