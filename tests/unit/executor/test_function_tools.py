from typing import Annotated, Literal

from pydantic import Field

from shunter.executor.tools.function_tools import Text, Tools


def hive_tools(keeper):
    tools = Tools()

    @tools.add(details={"hive": {"enum": [keeper]}}, keeper=keeper)
    async def feed(
        hive: Text,
        grams: Annotated[int, Field(ge=1, description="Of sugar.")] = 5,
        how: Literal["dry", "wet"] | None = None,
    ) -> str:
        """Feed a hive of {keeper}.
        It takes a while."""
        return f"{keeper} {hive} {grams} {how}"

    return tools


async def test_a_typed_function_is_the_whole_definition_of_a_tool():
    (_, (tool,)) = hive_tools("Ann"), hive_tools("{Bob}")

    assert (tool.name, tool.spec.description) == ("feed", "Feed a hive of {Bob}. It takes a while.")
    assert tool.spec.parameters == {
        "type": "object",
        "properties": {
            "hive": {"type": "string", "minLength": 1, "enum": ["{Bob}"]},
            "grams": {"type": "integer", "minimum": 1, "description": "Of sugar."},
            "how": {"type": "string", "enum": ["dry", "wet"]},
        },
        "required": ["hive"],
        "additionalProperties": False,
    }
    assert (await tool.run({"hive": "red"})).text == "{Bob} red 5 None"
