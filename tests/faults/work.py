"""The user's code, in tests of faults: launches whose result shows how many ran."""

import numpy as np
import pyopencl as cl

_SOURCE = "kernel void step_on(global uint *a) { a[0] = a[0] * 31u + 1u; }"


def build():
    context = cl.create_some_context(interactive=False)
    return context, cl.Program(context, _SOURCE).build()


class Work:
    def __init__(self, built, queue=None):
        context, program = built
        self.context, flags = context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.queue = queue or cl.CommandQueue(context)
        self._buffer = cl.Buffer(context, flags, hostbuf=np.zeros(1, np.uint32))
        self._kernel = cl.Kernel(program, "step_on")
        self._expected = 0

    def launch(self, count=1, **options):
        for _ in range(count):
            event = self._kernel(self.queue, (1,), None, self._buffer, **options)
            self._expected = (self._expected * 31 + 1) % 2**32
        return event

    def is_right(self):
        result = np.empty(1, np.uint32)
        cl.enqueue_copy(self.queue, result, self._buffer)
        return int(result[0]) == self._expected


def timed_kernels(profile):
    return int(profile.commands.query("kind == 'kernel'")["duration_ns"].count())
