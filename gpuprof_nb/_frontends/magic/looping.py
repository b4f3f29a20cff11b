"""Putting a cell's body in a loop. As a change to its syntax tree, that moves no line and no column."""

import ast

from gpuprof_nb._frontends.magic.flags import asks_to_repeat


class Looping(ast.NodeTransformer):
    """One of IPython's `ast_transformers`. `starter` is what a profiled cell calls on its first line."""

    def __init__(self, starter: str) -> None:
        self._starter = starter

    def _repeats(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute() as called, [ast.Constant(str(flags))])):
                return asks_to_repeat(flags) and ast.unparse(called) == self._starter
        return False

    def visit_Module(self, tree: ast.Module) -> ast.Module:
        statements = tree.body
        if (start := next(filter(self._repeats, statements), None)) is None:
            return tree
        runs = f"{self._starter}.repeating"
        added = ast.parse(f"while {runs}.is_due():\n with {runs}: {runs}.value = None\n{runs}.value")
        for node in ast.walk(added):
            ast.copy_location(node, start)
        block = next(node for node in ast.walk(added) if isinstance(node, ast.With))
        first = statements.index(start) + 1
        body, keep = statements[first:], block.body[0]
        if body and isinstance(last := body[-1], ast.Expr) and isinstance(keep, ast.Assign):
            keep.value = last.value
            body[-1] = keep
        block.body = body or [keep]
        statements[first:] = added.body
        return tree
