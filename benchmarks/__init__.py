"""The figures in docs/performance.md. Run them with `make bench`, on a machine that is otherwise idle."""
