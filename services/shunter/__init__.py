"""Shunter. The public parts are `shunter.client`, `shunter.testing` and `shunter_schemas`."""
