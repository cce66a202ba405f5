"""Makes a tool of a typed function: its name, docstring and signature are the definition."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from types import CodeType
from typing import Annotated, Any, TypeAlias, TypeVar, cast

from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from shunter_schemas import Json, ToolSpec, Traits

from .base import READS, Check, Result, Tool

Text: TypeAlias = Annotated[str, Field(min_length=1)]
ShortText: TypeAlias = Annotated[str, Field(min_length=1, max_length=1000)]

F = TypeVar("F", bound=Callable[..., Awaitable[str | Result] | str | Result])

# Most tools are closures, which are made anew for each call. Their code is not.
_SPECS: dict[CodeType, ToolSpec] = {}


class Tools(list[Tool]):
    """A group of built-in tools. Each must be idempotent."""

    def add(
        self,
        *,
        traits: Traits = READS,
        check: Check | None = None,
        details: Mapping[str, Json] | None = None,
        **facts: str,
    ) -> Callable[[F], F]:
        """A decorator that adds the function. `details` and `facts` are as for `spec_of`."""

        def added(function: F) -> F:
            async def run(arguments: Json) -> Result:
                returned = function(**arguments)
                result = await returned if inspect.isawaitable(returned) else returned
                return Result(text=result) if isinstance(result, str) else result

            checked = traits.model_copy(update={"checked": True}) if check else traits
            self.append(Tool(spec_of(function, details, **facts), run, checked, check=check))
            return function

        return added


def spec_of(
    function: Callable[..., Any], details: Mapping[str, Json] | None = None, **facts: str
) -> ToolSpec:
    """The function's definition as a tool.

    `facts` fill the `{placeholders}` of its docstring, and `details` add to the schemas of its
    parameters what is known only at run time.
    """
    if (spec := _SPECS.get(function.__code__)) is None:
        derived = TypeAdapter(cast(Any, function)).json_schema(schema_generator=_Plain)
        spec = _SPECS[function.__code__] = ToolSpec(
            name=function.__name__,
            description=" ".join((function.__doc__ or "").split()),
            parameters={"type": "object", "required": []} | derived,
        )
    if not (details or facts):
        return spec
    properties = {
        name: own | (details or {}).get(name, {})
        for name, own in spec.parameters["properties"].items()
    }
    return ToolSpec(
        name=spec.name,
        description=spec.description.format(**facts),
        parameters=spec.parameters | {"properties": properties},
    )


class _Plain(GenerateJsonSchema):
    """Leaves out titles, defaults and nulls, which cost a model tokens and tell it nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> Json:
        """Without its `ref`, a nested type stands in place and not in `$defs`."""
        return super().generate_inner(cast(Any, {k: v for k, v in schema.items() if k != "ref"}))

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: core_schema.NullableSchema) -> Json:
        return self.generate_inner(schema["schema"])

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> Json:
        described = super().typed_dict_schema(schema) | {"additionalProperties": False}
        return {key: value for key, value in described.items() if key != "title"}

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        """Parameters stay in the order of the signature."""
        return value
