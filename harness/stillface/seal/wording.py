"""A test's rules in words, read from its body, its helpers and, for a gate, its fixture.

An expression that has no wording here is quoted as it was typed.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stillface.seal.source import Module, Source, SourceTest, arguments_of, gate_blocks

RULES = {
    "is_above": "must be above {}",
    "is_below": "must be below {}",
    "is_at_least": "must be at least {}",
    "is_at_most": "must be at most {}",
    "is_within": "must be within ±{} of zero",
    "equals": "must equal {}",
}
OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "times", ast.Div: "/", ast.Eq: "is", ast.NotEq: "is not",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "is one of", ast.NotIn: "is none of", ast.Lt: "is below",
    ast.LtE: "is at most", ast.Gt: "is above", ast.GtE: "is at least",
}  # fmt: skip
SUMMARIES = {"max": "maximum", "min": "minimum", "mean": "mean", "median": "median", "sum": "sum"}
# Helpers are followed this deep, which also ends a recursion.
DEPTH = 6


@dataclass(frozen=True, eq=False)
class Scope:
    source: Source
    module: Module
    # What a helper's arguments and a body's variables stand for.
    bound: dict[str, tuple[ast.expr, "Scope"]] = field(default_factory=dict)
    depth: int = 0

    def binding(self, name: str, value: ast.expr) -> "Scope":
        return Scope(self.source, self.module, {**self.bound, name: (value, self)}, self.depth)

    def resolved(self, node: ast.expr) -> tuple[ast.expr, "Scope"]:
        if not isinstance(node, ast.Name):
            return node, self
        if node.id in self.bound:
            value, scope = self.bound[node.id]
            return scope.resolved(value)
        home, name = self.source.origin(self.module, node.id) or (self.module, None)
        value = home.value_of(ast.Name(name or ""))
        if isinstance(value, ast.Name) or self.depth >= DEPTH:
            return node, self
        return value, Scope(self.source, home, depth=self.depth + 1)

    def entered(self, call: ast.Call) -> tuple[ast.FunctionDef, "Scope"] | None:
        """The suite's helper that is called, with its arguments bound."""
        home, name = self.source.origin(self.module, getattr(call.func, "id", "")) or (self.module, None)
        helper = home.definitions.get(name or "", [None])[-1]
        if not isinstance(helper, ast.FunctionDef) or self.depth >= DEPTH:
            return None
        scope = Scope(self.source, home, depth=self.depth + 1)
        signature = helper.args
        defaults = [
            *zip(signature.args[::-1], signature.defaults[::-1], strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        scope.bound.update({argument.arg: (value, scope) for argument, value in defaults if value})
        given = dict(zip(arguments_of(helper), call.args, strict=False)) | _keywords(call)
        scope.bound.update({argument: (value, self) for argument, value in given.items()})
        return helper, scope


def rules_of(source: Source, test: SourceTest) -> list[str]:
    rules = list(_rules(test.function.body, Scope(source, test.module)))
    for argument in test.arguments if test.kind == "gate" else ():
        for module, fixture in source.fixtures_named(argument, seen_from=test.module):
            for name, block in gate_blocks(fixture):
                if _gate_name(module, name) == test.name:
                    rules += _gate_rules(source, module, fixture, block)
    return rules


def gates_without_tests(source: Source) -> dict[str, list[str]]:
    """The rules of the gates that a fixture applies and that no test displays."""
    shown = {(test.name, argument) for test in source.tests for argument in test.arguments}
    return {
        _gate_name(module, name): _gate_rules(source, module, fixture, block)
        for module, fixture in (pair for pairs in source.fixtures.values() for pair in pairs)
        for name, block in gate_blocks(fixture)
        if (_gate_name(module, name), fixture.name) not in shown
    }


def marks_of(source: Source, test: SourceTest) -> list[str]:
    """Such as `prereg`, or `parametrize: emotion, afraid, happy`."""
    scope = Scope(source, test.module)
    return [
        f"{name}: {_listed([*call.args, *_keywords(call).values()], scope)}" if call else name
        for name, call in test.marks
    ]


def words(node: ast.expr, scope: Scope) -> str:
    node, scope = scope.resolved(node)
    match node:
        case ast.Constant(value=float() as number):
            return f"{number:.12g}"
        case ast.Constant(value=value):
            return str(value)
        case ast.Name(id=name):
            return _spaced(name)
        case ast.Starred(value=value):
            return words(value, scope)
        case ast.FormattedValue(value=value):
            is_open = isinstance(scope.resolved(value)[0], ast.Name)
            return ("that " if is_open else "") + words(value, scope)
        case ast.JoinedStr(values=pieces):
            return "".join(words(piece, scope) for piece in pieces)
        case ast.List(elts=values) | ast.Tuple(elts=values):
            return _listed(values, scope)
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return "; ".join(f"{words(key or value, scope)}: {words(value, scope)}" for key, value in pairs)
        case ast.UnaryOp(op=ast.USub() | ast.Not() as sign, operand=value):
            return ("-" if isinstance(sign, ast.USub) else "not ") + _term(value, scope)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
            return f"{_term(left, scope)} {OPERATORS[type(op)]} {_term(right, scope)}"
        case ast.IfExp(test, body, orelse):
            return f"{words(body, scope)} if {words(test, scope)}, and otherwise {words(orelse, scope)}"
        case ast.Subscript(slice=ast.Constant(value=str() as column)):
            return _spaced(column)
        case ast.Subscript(value, index):
            return f"for that {words(index, scope)} ({words(value, scope)})"
        case ast.Attribute(value, name):
            _, of_study, setting = scope.module.written(node).partition(".study.")
            return f"the setting {setting}" if of_study else f"{words(value, scope)}: {_spaced(name)}"
        case ast.Call():
            return _call(node, scope)
    return f"`{scope.module.written(node)}`"


def _call(call: ast.Call, scope: Scope) -> str:
    match scope.entered(call), call:
        case (ast.FunctionDef(body=[ast.Return(ast.expr() as value)]), Scope() as inner), _:
            return words(value, inner)
        case _, ast.Call(ast.Attribute(value, name), []) if name in SUMMARIES:
            return f"the {SUMMARIES[name]} of “{words(value, scope)}”"
        case _, ast.Call(ast.Name("len"), [value]):
            return f"the number of “{words(value, scope)}”"
    given = [words(value, scope) for value in call.args]
    for name, value in _keywords(call).items():
        is_switch = isinstance(value, ast.Constant) and value.value is True
        given.append(_spaced(name) if is_switch else f"{_spaced(name)} {words(value, scope)}")
    return words(call.func, scope) + (f" ({', '.join(given)})" if given else "")


def _rules(body: Sequence[ast.stmt], scope: Scope, *, only: ast.With | None = None) -> Iterator[str]:
    """With `only`, the rules in that one block, with the variables that were set on the way to it."""
    for statement in body:
        if only and only not in ast.walk(statement) and not isinstance(statement, ast.Assign):
            continue
        inner = None if statement is only else only
        match statement:
            case ast.Assign(targets=[ast.Name(name)], value=value):
                yield from () if only else _applied(value, scope)
                scope = scope.binding(name, value)
            case ast.Expr(value) | ast.Return(ast.expr() as value):
                yield from _applied(value, scope)
            case ast.If(test, then, orelse):
                condition = words(test, scope)
                if isinstance(test, ast.Call) and getattr(test.func, "id", None) == "len":
                    condition += " is not 0"
                for word, branch in (("if", then), ("unless", orelse)):
                    rules = _rules(branch, scope, only=inner)
                    yield from (f"{word} {condition}, {rule}" for rule in rules)
            case ast.For(target=target, body=steps):
                each = target.elts[0] if isinstance(target, ast.Tuple) else target
                values = statement.iter
                written = isinstance(scope.resolved(values)[0], ast.List | ast.Tuple)
                among = f" of {words(values, scope)}" if written else ""
                rules = _rules(steps, scope, only=inner)
                yield from (f"for each {words(each, scope)}{among}, {rule}" for rule in rules)
            case ast.With(body=steps) | ast.Try(body=steps):
                yield from _rules(steps, scope, only=inner)
            case ast.FunctionDef(body=steps) if only:
                yield from _rules(steps, scope, only=inner)


def _applied(node: ast.expr, scope: Scope) -> Iterator[str]:
    match node:
        case ast.Call(ast.Attribute(compared, "or_inconclusive")):
            yield from (f"{rule}; a miss is only inconclusive" for rule in _applied(compared, scope))
        case ast.Call(ast.Attribute(compared, name)) if name in RULES:
            threshold = _listed([*node.args, *_keywords(node).values()], scope)
            yield f"{_estimate(compared, scope)} {RULES[name].format(threshold)}"
        case ast.Call() if entered := scope.entered(node):
            yield from _rules(entered[0].body, entered[1])


def _estimate(compared: ast.expr, scope: Scope) -> str:
    compared, scope = scope.resolved(compared)
    if not (isinstance(compared, ast.Call) and compared.args):
        return words(compared, scope)
    part, estimate = _keywords(compared).get("part"), words(compared.args[0], scope)
    label = words(part, scope) if part else estimate
    return f"{'the estimate' if label == estimate else label} [{estimate}]"


def _gate_rules(source: Source, module: Module, fixture: ast.FunctionDef, block: ast.With) -> list[str]:
    return list(_rules(fixture.body, Scope(source, module), only=block))


def _gate_name(module: Module, name: ast.expr) -> str:
    return words(name, Scope(Source({}), module)).partition("[")[0]


def _term(node: ast.expr, scope: Scope) -> str:
    compound = isinstance(scope.resolved(node)[0], ast.BinOp | ast.IfExp)
    return f"({words(node, scope)})" if compound else words(node, scope)


def _listed(nodes: Sequence[ast.expr], scope: Scope) -> str:
    return ", ".join(words(node, scope) for node in nodes)


def _keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def _spaced(name: str) -> str:
    return name.replace("_", " ").strip()
