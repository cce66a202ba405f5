"""Finds the connections of a program on this machine, to tell which calls come from it."""

import socket
from contextlib import suppress
from urllib.parse import urlsplit

import psutil


def addresses_of(url: str) -> set[tuple[str, int]]:
    """The local ends of the sockets of the process that listens at this URL, and of its children.

    The system shows only those of the same user, outside a container.
    """
    parts = urlsplit(url)
    with suppress(psutil.Error, OSError):
        here = {each.address for some in psutil.net_if_addrs().values() for each in some}
        if socket.gethostbyname(parts.hostname or "") not in here:
            return set()
        sockets = psutil.net_connections("tcp")
        own: set[int | None] = set()
        for each in sockets:
            is_listening = each.status == psutil.CONN_LISTEN
            if each.pid and is_listening and each.laddr and each.laddr.port == parts.port:
                children = psutil.Process(each.pid).children(recursive=True)
                own |= {each.pid, *(child.pid for child in children)}
        return {(s.laddr.ip, s.laddr.port) for s in sockets if s.pid in own and s.laddr}
    return set()
