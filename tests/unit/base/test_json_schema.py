from shunter.base.json_schema import argument_error, inlined, schema_error
from shunter_schemas import ToolSpec


def tool(**schema):
    return ToolSpec(name="t", description="", parameters=schema)


def test_a_pattern_in_javascripts_dialect_is_left_to_the_server():
    spec = tool(properties={"name": {"pattern": r"^\p{L}+$"}})
    assert (schema_error(spec.parameters), argument_error(spec, {"name": "Včela"})) == (None, None)


def test_a_reference_that_leads_nowhere_is_the_tools_fault_and_no_crash():
    assert "without end" in argument_error(tool(**{"$ref": "#"}), {})
    assert "not part of it" in argument_error(tool(**{"$ref": "#/$defs/gone"}), {})


def test_a_schema_that_is_only_a_reference_shows_its_arguments():
    schema = {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"client": {}}}}}
    assert inlined(schema)["properties"] == {"client": {}}
