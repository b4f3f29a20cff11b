"""With the real JAX, in a process of its own, since its threads do not survive other tests' forks."""

from importlib.util import find_spec

import pytest

from tests.helpers import python


@pytest.mark.skipif(find_spec("jax") is None, reason="needs JAX")
def test_its_arrays_are_named_and_awaited_and_its_trace_loads(tmp_path):
    script = """
        import jax, jax.numpy as jnp, gpuprof_nb as gp
        weights = {"w": jnp.ones((1000, 1000)).block_until_ready()}
        print(*gp.memory().iloc[0][["holder", "bytes"]])

        step, results = jax.jit(lambda w: jnp.tanh(w @ w).sum()), []
        gp.benchmark(lambda: results.append(step(weights["w"])) or results[-1], budget=0.1)
        print(all(one.is_ready() for one in results))

        with jax.profiler.trace("logs"):
            for number in range(3):
                with jax.profiler.StepTraceAnnotation("train", step_num=number):
                    step(weights["w"]).block_until_ready()
        profile = gp.load("logs")
        print(len(profile.steps()), len(profile.by_operator()) > 0)
    """
    assert python(script, cwd=tmp_path).splitlines() == ["weights['w'] 4000000", "True", "3 True"]
