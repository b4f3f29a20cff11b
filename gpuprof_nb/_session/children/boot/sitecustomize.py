"""Python runs this as it starts, since a running profile puts this folder on its children's path.

Any version of Python may find it, so it keeps to old syntax. It leaves `sys.path` as it would be without us.
"""

import os
import sys

folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != folder]
sys.path_importer_cache.pop(folder, None)

if sys.version_info >= (3, 11):
    try:
        from importlib.machinery import SourceFileLoader

        # Without its packages, which take too long to import.
        name = "gpuprof_nb._session.children.hook"
        if name not in sys.modules:
            hook = type(sys)(name)
            SourceFileLoader(name, os.path.join(os.path.dirname(folder), "hook.py")).exec_module(hook)
            sys.modules[name] = hook
        sys.modules[name].join()
    except Exception:
        pass  # the child runs unrecorded, and its parent notices

if __name__ == "sitecustomize":
    # The user's own. If there is none, Python expects this import's error.
    this = sys.modules.pop(__name__)
    __import__(__name__)
