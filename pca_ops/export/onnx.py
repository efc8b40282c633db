"""A model as an ONNX graph, which computes in float64."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from pca_ops import __version__
from pca_ops.data.scores import score_names
from pca_ops.errors import ModelError, OptionError
from pca_ops.export.levels import LevelCodes
from pca_ops.export.matrix import Matrix, Operand, Operation
from pca_ops.export.scores import check_exportable, scores, source_columns
from pca_ops.linalg.rows import Array
from pca_ops.model.projection import Projection
from pca_ops.model.version import Fit, Version
from pca_ops.spec.job import Output

NULL = "<NULL>"  # A tensor of strings has no NULL.
_MISSING_IN_PYTHON = ("None", "nan", "<NA>", "NaT")  # as onnxruntime turns them into text
_IR_VERSION, _OPSETS = 8, {"": 17, "ai.onnx.ml": 2}  # old enough for every maintained runtime
_TYPES = {"float64": TensorProto.DOUBLE, "float32": TensorProto.FLOAT, "float16": TensorProto.FLOAT16}
_MOST_BYTES = 2_000_000_000  # Protocol Buffers hold no more.


def to_onnx(fit: Fit, output: Output, input_dtype: str) -> ModelProto:
    """One input `features`, or with categories one for each column, and one output `scores`."""
    model = fit.projection
    check_exportable(model, "ONNX")
    if input_dtype not in _TYPES:
        raise OptionError(f"Option 'input_dtype' should be 'float64', 'float32' or 'float16', not {input_dtype!r}.")
    graph = _Graph(list(source_columns(model).values()) if model.encode else [])
    result = scores(model, _numbers(graph, model, _TYPES[input_dtype]), _codes(graph, model), output)
    proto = graph.finish(result, _TYPES[output.dtype or input_dtype])
    described = {"features": _names_in_source(model), "scores": score_names(output, model.n_components)}
    metadata = {name: json.dumps(names) for name, names in described.items()}
    if isinstance(fit, Version):
        metadata |= {"version": str(fit.number), "identity": fit.identity, "as_of": fit.as_of.isoformat()}
    helper.set_model_props(proto, metadata)
    return proto


def _names_in_source(model: Projection) -> list[str]:
    """A service binds by these, so a feature with `from` has that column's name."""
    schema, sources = model.schema, source_columns(model)
    columns = (column for column, width in zip(schema.columns, schema.widths, strict=True) for _ in range(width))
    return [sources[column] + name.removeprefix(column) for column, name in zip(columns, schema.names, strict=True)]


def _numbers(graph: _Graph, model: Projection, kind: int) -> Matrix | None:
    schema, sources = model.schema, source_columns(model)
    if not model.encode:
        return graph.input("features", kind, schema.width).apply_node("Cast", to=TensorProto.DOUBLE)
    lengths = {part.column: part.length for part in schema.lists}
    parts = [graph.input(sources[column], kind, lengths.get(column)) for column in schema.columns]
    return parts[0].beside(parts[1:]).apply_node("Cast", to=TensorProto.DOUBLE) if parts else None


def _codes(graph: _Graph, model: Projection) -> list[Matrix]:
    found: list[Matrix] = []
    for index, column in enumerate(model.schema.categories):
        assert model.encode
        codes, name = LevelCodes.of(model.encode, index), source_columns(model)[column]
        if NULL in codes.by_text:
            raise ModelError(f"Column {name!r} has the level {NULL!r}, which in ONNX stands for NULL. Rename it.")
        by_text = codes.with_spellings(_spellings_in_python(codes)) | {NULL: codes.null}
        settings = {"keys_strings": list(by_text), "values_int64s": list(by_text.values())}
        texts = graph.input(name, TensorProto.STRING, None)
        found.append(texts.apply_node("LabelEncoder", domain="ai.onnx.ml", default_int64=codes.unseen, **settings))
    return found


def _spellings_in_python(codes: LevelCodes) -> dict[str, int]:
    """onnxruntime takes an array of any objects for one of strings, and calls `str` on each."""
    spellings = dict.fromkeys(_MISSING_IN_PYTHON, codes.null)
    for number, code in codes.numbers.items():
        spellings[str(number)] = code
        if float(str(single := np.float32(number))) == number:  # The 0.1 of a float32 becomes 0.10000000149011612.
            spellings[str(float(single))] = code
        if number == 0:
            spellings["-0.0"] = code
    spellings |= {str(time): code for time, code in codes.times.items()}
    if set(codes.by_text) <= {"true", "false", "1", "0"}:
        spellings |= {text.title(): code for text, code in codes.by_text.items()}
    return spellings


class _Graph:
    """Collects inputs, constants and nodes, under names that no column has."""

    def __init__(self, columns: list[str]) -> None:
        self._columns, self._numbers = set(columns), count()
        self._inputs: list[ValueInfoProto] = []
        self._constants: list[TensorProto] = []
        self._nodes: list[NodeProto] = []
        self._bytes = 0

    def input(self, name: str, kind: int, width: int | None) -> _Tensor:
        """Without a width, it has one value for each row."""
        if not name:
            raise ModelError("A column without a name cannot be an input in ONNX.")
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["rows", width] if width else ["rows"]))
        if width:
            return _Tensor(self, name, width)
        return self.node("Unsqueeze", [name, self.constant([1], np.int64)], 1)

    def constant(self, values: Any, dtype: type = np.float64) -> str:
        array: Array = np.array(values, dtype)
        name = self._new_name("constant")
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise ModelError("This model's arrays take more than 2 GB, which one ONNX file cannot hold.")
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, inputs: list[str], width: int, **settings: Any) -> _Tensor:
        name = self._new_name(operator.lower())
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **settings))
        return _Tensor(self, name, width)

    def finish(self, result: Matrix, kind: int) -> ModelProto:
        name = self._free("scores")
        nodes = [*self._nodes, helper.make_node("Cast", [_name(result)], [name], to=kind)]
        nodes, used = _needed_for(name, nodes)
        constants = [constant for constant in self._constants if constant.name in used]
        output = helper.make_tensor_value_info(name, kind, ["rows", result.width])
        domains = {node.domain for node in nodes}
        return helper.make_model(
            helper.make_graph(nodes, "pca", self._inputs, [output], constants),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)],
            producer_name="airflow-provider-pca",
            producer_version=__version__,
        )

    def _new_name(self, stem: str) -> str:
        return self._free(f"{stem}_{next(self._numbers)}")

    def _free(self, name: str) -> str:
        while name in self._columns:
            name += "_"
        return name


@dataclass(frozen=True, eq=False)
class _Tensor(Matrix):
    graph: _Graph
    name: str
    width: int

    def apply_node(self, operator: str, **settings: Any) -> _Tensor:
        return self.graph.node(operator, [self.name], self.width, **settings)

    def apply(self, operation: Operation, *others: Operand) -> _Tensor:
        names = [_name(other) if isinstance(other, Matrix) else self.graph.constant(other) for other in others]
        width = max(operand.width for operand in (self, *others) if isinstance(operand, Matrix))
        return self.graph.node(operation, [self.name, *names], width)

    def columns(self, start: int, stop: int) -> _Tensor:
        if stop - start == self.width:
            return self
        bounds = [self.graph.constant([value], np.int64) for value in (start, stop, 1)]
        return self.graph.node("Slice", [self.name, *bounds], stop - start)

    def beside(self, others: Sequence[Matrix]) -> _Tensor:
        if not others:
            return self
        parts = [self, *others]
        return self.graph.node("Concat", list(map(_name, parts)), sum(part.width for part in parts), axis=1)

    def filled(self, gaps: Matrix, values: Array) -> _Tensor:
        if np.isnan(values).all():
            return self
        to_fill = self.graph.node("And", [_name(gaps), self.graph.constant(~np.isnan(values), bool)], self.width)
        return to_fill.where(values, self)

    def row_sums(self) -> _Tensor:
        return self.graph.node("ReduceSum", [self.name, self.graph.constant([1], np.int64)], 1)

    def times(self, weights: Array) -> _Tensor:
        return self.graph.node("MatMul", [self.name, self.graph.constant(weights)], weights.shape[1])

    def rows_of(self, table: Array) -> _Tensor:
        return self.graph.node("GatherND", [self.graph.constant(table), self.name], table.shape[1])


def _name(matrix: Matrix) -> str:
    assert isinstance(matrix, _Tensor)
    return matrix.name


def _needed_for(output: str, nodes: list[NodeProto]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that lead to an output, and the names that they read."""
    kept, used = [], {output}
    for node in reversed(nodes):
        if node.output[0] in used:
            kept.append(node)
            used.update(node.input)
    return kept[::-1], used
