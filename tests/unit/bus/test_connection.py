"""Shunter replaces nats-py's parser of headers. These are the assumptions behind that."""

import importlib.util
import inspect

import pytest
from nats.aio.client import Client

from shunter.bus import connection


@pytest.fixture(scope="module")
def original():
    spec = importlib.util.find_spec("nats.aio.client")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.Client


def test_nats_py_still_calls_the_parser_that_is_replaced(original):
    assert "_parse_header_lines(" in inspect.getsource(Client._process_headers)
    assert Client._parse_header_lines is connection._parse_headers
    assert original._parse_header_lines is not connection._parse_headers


@pytest.mark.parametrize(
    "raw",
    [
        b"Nats-Sequence: 7\r\nNats-Time-Stamp: 2026-01-31T09:00:00Z\r\n\r\n",
        b"traceparent:00-a-b-01\r\nEmpty: \r\n\r\n",
        "Nats-Service-Error: Příliš: dlouhé\r\n\r\n".encode(),
        b"",
    ],
)
def test_it_parses_as_the_original_does(original, raw):
    assert connection._parse_headers(raw) == original._parse_header_lines(raw)
