from shunter.base.json_schema import argument_error, inlined, schema_error, self_contained
from shunter_schemas import ToolSpec


def tool(**schema):
    return ToolSpec(name="t", description="", parameters=schema)


def test_only_a_pattern_that_would_backtrack_is_left_to_the_server():
    spec = tool(properties={"name": {"pattern": r"^\p{L}\w+$"}, "mail": {"pattern": r"^(?!\.)"}})
    assert schema_error(spec.parameters) is None
    assert argument_error(spec, {"name": "Včela", "mail": ".a"}) is None
    assert "does not match" in argument_error(spec, {"name": "7up", "mail": ".a"})


def test_a_reference_that_leads_nowhere_is_the_tools_fault_and_no_crash():
    assert "without end" in argument_error(tool(**{"$ref": "#"}), {})
    assert "not part of it" in argument_error(tool(**{"$ref": "#/$defs/gone"}), {})


def test_a_schema_that_is_only_a_reference_shows_its_arguments():
    schema = {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"client": {}}}}}
    assert inlined(schema)["properties"] == {"client": {}}


def test_a_self_contained_schema_has_its_definitions_in_place():
    node = {"type": "object", "properties": {"children": {"items": {"$ref": "#/$defs/Node"}}}}
    properties = {"root": {"$ref": "#/$defs/Node", "description": "Top"}, "any": True, "no": False}

    assert self_contained({"$defs": {"Node": node}, "properties": properties}) == {
        "properties": {
            "root": {
                "type": "object",
                "description": "Top",
                "properties": {"children": {"items": {"type": "object"}}},
            },
            "any": {},
        }
    }
