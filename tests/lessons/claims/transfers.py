moved = [profile.commands["bytes"].sum() for profile in (round_trips, resident)]
assert moved == [40 * pixels.nbytes, 2 * pixels.nbytes]
assert np.array_equal(result, same)
use, serial, overlapped = (profile.utilization().iloc[0] for profile in (round_trips, one_queue, two_queues))
assert use.copy_ns > use.kernel_ns
assert serial.kernel_ns + serial.copy_ns - serial.busy_ns < 0.01 * serial.busy_ns
assert overlapped.kernel_ns + overlapped.copy_ns - overlapped.busy_ns > 0.02 * overlapped.busy_ns


def waiting(before_upload, before_kernel, slots=2):
    def answer(chunks, buffers, upload, process):
        uploads, kernels = [], []
        for number, chunk in enumerate(chunks):
            uploads.append(upload(buffers[number % 2], chunk, before_upload(kernels)))
            kernels.append(process(number, buffers[number % slots], before_kernel(uploads)))

    return answer


def newest(events):
    return events[-1:]


def before_last(events):
    return events[-2:-1]


hinted("its own upload", "buffering", waiting(before_last, before_last))
hinted("overwrite", "buffering", waiting(lambda kernels: [], newest))
hinted("cannot overlap", "buffering", waiting(newest, newest))
hinted("cannot overlap", "buffering", waiting(lambda kernels: kernels and kernels[-1].wait(), newest))
hinted("flat list", "buffering", waiting(before_last, lambda uploads: [uploads]))
hinted("wrong buffer", "buffering", waiting(before_last, newest, slots=1))
hinted("each chunk once", "buffering", lambda *_: None)
assert lessons.check("buffering", waiting(before_last, lambda uploads: uploads[-1].wait()))
