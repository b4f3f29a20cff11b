moved = [profile.commands["bytes"].sum() for profile in (round_trips, resident)]
assert moved == [40 * pixels.nbytes, 2 * pixels.nbytes]
assert np.array_equal(result, same)
use, serial, overlapped = (profile.utilization().iloc[0] for profile in (round_trips, one_queue, two_queues))
assert use.copy_ns > use.kernel_ns
assert serial.kernel_ns + serial.copy_ns - serial.busy_ns < 0.01 * serial.busy_ns
assert overlapped.kernel_ns + overlapped.copy_ns - overlapped.busy_ns > 0.02 * overlapped.busy_ns
