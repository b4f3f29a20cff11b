import subprocess
import sys
import textwrap
import threading
import time

# Intel's CPU runtime prints this by itself on a processor that is newer than it is.
UNKNOWN_CPU = "SYCL CPU RT Warning: Unknown host CPU.\n"


def eventually(condition, timeout=30):
    """Wait until `condition()` is true, and return it. The timeout only ends a test that is failing."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def race(*functions):
    """Run each function on its own thread, switching between them as often as Python allows."""
    errors, together = [], threading.Barrier(len(functions))

    def run(function):
        together.wait()
        try:
            function()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=[function], daemon=True) for function in functions]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    if errors:
        raise errors[0]


def assert_clean(done):
    """A finished process must have succeeded, and printed no warning."""
    assert (done.returncode, done.stderr.replace(UNKNOWN_CPU, "")) == (0, ""), done.stderr


def python(script, **options):
    """What a script prints in a fresh interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert_clean(done)
    return done.stdout.strip()


def here():
    return sys._getframe(1).f_lineno


def values(profile, metric):
    return profile.samples.query("metric == @metric")["value"]


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("gpuprof")]
