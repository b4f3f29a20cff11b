def kernel(row, column):
    return f"""kernel void brighten(global float *image, int height) {{
        int row = {row};  // neighbours ... or not
        int column = {column};
        image[column * height + row] += 1;
    }}"""


def tall(height, width):
    return height, width


def wide(height, width):
    return [width, height]


FIRST, SECOND = "get_global_id(0)", "get_global_id(1)"
RIGHT = [
    (kernel(FIRST, SECOND), tall),
    (kernel(f"{FIRST} % height", f"{FIRST} / height"), lambda height, width: [height * width]),
]
WRONG = [
    ("Fill both gaps", (kernel(FIRST, "..."), tall)),
    ("Line 3 of its source: ", (kernel(FIRST, "get_global_id[1]"), tall)),
    ("should return two numbers", (kernel(FIRST, SECOND), lambda height, width: ...)),
    ("one work item for each pixel", (kernel(FIRST, SECOND), lambda height, width: (height, height))),
    ("must have `height` work items", (kernel(FIRST, SECOND), wide)),
    ("must have `height` work items", (kernel(SECOND, FIRST), tall)),
    ("different dimensions", (kernel(FIRST, FIRST), tall)),
    ("24 floats apart", (kernel(SECOND, FIRST), wide)),
    ("no neighbours", (kernel(f"{SECOND} % height", f"{SECOND} / height"), lambda h, w: (1, h * w))),
]
