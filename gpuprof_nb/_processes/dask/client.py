"""Checking what the user gave as a cluster."""

import sys


def check_client(client: object) -> None:
    """Without importing Dask: whoever has a client has done that."""
    distributed = sys.modules.get("distributed")
    if distributed is None or not isinstance(client, distributed.Client):
        hint = (
            "; pass distributed.Client(it)" if isinstance(client, str) or hasattr(client, "scheduler") else ""
        )
        raise TypeError(f"a cluster is given as a distributed.Client, not {type(client).__name__}{hint}")
    if client.status != "running":
        raise ValueError(f"the cluster's client is not running, but {client.status}; make a new Client")
    if client.asynchronous:
        raise ValueError("the cluster's client is asynchronous; give a plain Client of the same scheduler")
