def waiting(before_upload, before_kernel, filled=2, read=2):
    def answer(chunks, buffers, upload, process):
        uploads, kernels = [], []
        for number, chunk in enumerate(chunks):
            uploads.append(upload(buffers[number % filled], chunk, before_upload(kernels)))
            kernels.append(process(number, buffers[number % read], before_kernel(uploads)))

    return answer


def ahead(own):
    """It enqueues the next upload before this kernel."""

    def answer(chunks, buffers, upload, process):
        uploads, kernels = [upload(buffers[0], chunks[0])], []
        for number in range(len(chunks)):
            if number + 1 < len(chunks):
                uploads.append(upload(buffers[1 - number % 2], chunks[number + 1], kernels[-1:]))
            kernels.append(process(number, buffers[number % 2], [uploads[number if own else -1]]))

    return answer


def newest(events):
    return events[-1:]


def before_last(events):
    return events[-2:-1]


RIGHT = [
    waiting(before_last, newest),
    waiting(lambda kernels: [kernels[-2]] if len(kernels) > 1 else None, lambda uploads: uploads),
    waiting(before_last, lambda uploads: uploads[-1].wait()),
    ahead(own=True),
]
WRONG = [
    ("its own upload", waiting(before_last, before_last)),
    ("overwrite", waiting(lambda kernels: [], newest)),
    ("overwrite", waiting(lambda kernels: kernels[:-2], newest)),
    ("upload 1 waits for kernel 0", waiting(newest, newest)),
    ("upload 1 waits for kernel 0", waiting(lambda kernels: kernels and kernels[-1].wait(), newest)),
    ("kernel 0 waits for upload 1", ahead(own=False)),
    ("does not have yet", waiting(lambda kernels: [kernels[-2]], newest)),
    ("A slice is a list already", waiting(before_last, lambda uploads: [uploads[-1:]])),
    ("`[]` to wait for nothing", waiting(lambda kernels: [None], newest)),
    ("wrong buffer", waiting(before_last, newest, read=1)),
    ("take turns", waiting(newest, newest, filled=1, read=1)),
    ("each chunk once", lambda *_: None),
]
