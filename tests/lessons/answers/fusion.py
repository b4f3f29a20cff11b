import numpy as np

from gpuprof_nb import lessons

SOURCE = """kernel void all_steps(global float *position, global float *speed, int steps) {
    int i = get_global_id(0);
    float x = position[i], v = speed[i];
    LOOP
    position[i] = x, speed[i] = v;
}"""
FOR, STEP = "for (int s = 0; s < steps; s++)", "{ v -= x * 0.01f; x += v * 0.01f; }"


def looping(loop):
    kernel = lessons.build(SOURCE.replace("LOOP", loop)).all_steps
    return lambda queue, x, v, steps: kernel(queue, x.shape, None, x.data, v.data, np.int32(steps))


right = looping(FOR + STEP)
RIGHT = [right, looping("while (steps--) { v = v - x / 100; x = x + v / 100; }")]
WRONG = [
    ("have not moved", looping(FOR + "{ speed[i] -= position[i] * .01f; position[i] += speed[i] * .01f; }")),
    ("one step, whatever", looping(STEP)),
    ("one step too many", looping(FOR.replace("<", "<=") + STEP)),
    ("one step too few", looping(FOR.replace("0", "1") + STEP)),
    ("put `{ }` around", looping(FOR + STEP.strip("{}"))),
    ("speed first", looping(FOR + "{ x += v * .01f; v -= x * .01f; }")),
    ("old speed", looping(FOR + "{ float old = v; v -= x * .01f; x += old * .01f; }")),
    ("not the arrays", looping(FOR + "{ v -= position[i] * .01f; x += speed[i] * .01f; }")),
    ("its signs", looping(FOR + STEP.replace("-=", "+="))),
    ("took 300 launches", lambda queue, x, v, steps: [right(queue, x, v, 1) for _ in range(steps)]),
    ("stay on the device", lambda queue, x, v, steps: (right(queue, x, v, steps), x.get())),
]
