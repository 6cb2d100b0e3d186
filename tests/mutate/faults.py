"""The faults that can be put into a source file: each is one node of its syntax tree, changed."""

import ast
import copy
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

OPPOSITES = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
}


def replacements(node):
    """Yield what could wrongly stand in the place of a node."""

    def changed(**fields):
        twin = copy.copy(node)
        vars(twin).update(fields)
        return twin

    if isinstance(node, ast.Compare):
        yield changed(ops=[OPPOSITES[type(node.ops[0])](), *node.ops[1:]])
    elif type(getattr(node, "op", None)) in OPPOSITES:
        yield changed(op=OPPOSITES[type(node.op)]())
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield node.operand
    elif isinstance(node, ast.Constant) and isinstance(node.value, (int, float)):
        yield changed(value=not node.value if type(node.value) is bool else node.value + 1)
    elif isinstance(node, (ast.If, ast.IfExp)):
        yield changed(test=ast.Constant(False))
    elif isinstance(node, ast.Call):
        for keyword in node.keywords:
            yield changed(keywords=[other for other in node.keywords if other is not keyword])
    elif isinstance(node, (ast.Expr, ast.Assign)) and has_only_an_effect(node):
        yield ast.Pass()


def has_only_an_effect(statement):
    """Whether a statement can go without a NameError, which any test would notice."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call)
    return isinstance(statement.targets[0], (ast.Attribute, ast.Subscript))


@dataclass
class Fault:
    path: Path
    tree: ast.Module
    holder: list | dict  # `holder[key]` is the sound node.
    key: int | str
    wrong: ast.AST
    parents: tuple[ast.AST, ...]
    name: str = ""  # It has no line number, so an edit elsewhere in the file leaves it as it is.

    @property
    def line(self):
        return self.holder[self.key].lineno

    def module(self):
        """Return the file's text and its compiled code, both with the fault."""
        sound, self.holder[self.key] = self.holder[self.key], self.wrong
        try:
            ast.fix_missing_locations(self.tree)
            return ast.unparse(self.tree), compiled(self.tree, self.path)
        finally:
            self.holder[self.key] = sound


def compiled(tree, path):
    return compile(tree, str(path.resolve()), "exec", dont_inherit=True)


def places(node, parents=()):
    """Yield each node that runs, as the list or dict that holds it, its key, and its parents."""
    parents = (*parents, node)
    for name, value in ast.iter_fields(node):
        holder = value if isinstance(value, list) else vars(node)
        for key in range(len(value)) if isinstance(value, list) else [name]:
            if isinstance(holder[key], ast.AST) and name not in ("annotation", "returns"):
                yield holder, key, parents
                yield from places(holder[key], parents)


def change(sound, wrong):
    """Say what a fault changes, in one line."""
    if isinstance(sound, ast.Call):
        (lost,) = (keyword for keyword in sound.keywords if keyword not in wrong.keywords)
        return f"{ast.unparse(sound.func)}(...) loses {ast.unparse(lost)}"
    if isinstance(sound, (ast.If, ast.IfExp)):
        return f"never true: {ast.unparse(sound.test)}"
    return f"{ast.unparse(sound)}  =>  {ast.unparse(wrong)}"


def faults_in(path):
    tree, seen = ast.parse(path.read_bytes()), Counter()
    for holder, key, parents in places(tree):
        for wrong in replacements(holder[key]):
            where = ".".join(each.name for each in parents if getattr(each, "name", None))
            name = f"{path} {where or '-'}: {change(holder[key], wrong)}"
            seen[name] += 1
            name += f" (#{seen[name]})" if seen[name] > 1 else ""
            yield Fault(path, tree, holder, key, wrong, parents, name)
