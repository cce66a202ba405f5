"""Keeps connections that a model asks for away from this machine and its networks."""

import asyncio
import ipaddress
import socket
from collections.abc import Collection
from fnmatch import fnmatchcase

import psutil

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class PrivateAddress(OSError):
    def __init__(self, host: str) -> None:
        fix = "The user can list it in private_hosts."
        super().__init__(f"Refused: {host} has a private address. {fix}")


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or translated or ip
    # A server that listens on every interface is also at this machine's public address.
    own = (each.address for interface in psutil.net_if_addrs().values() for each in interface)
    return ip.is_global and not ip.is_multicast and str(ip) not in own


async def allowed_addresses(host: str, private_hosts: Collection[str]) -> list[str]:
    """Connect to one of these, as a second look-up could give another. Raises OSError."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    listed = any(fnmatchcase(host.lower(), pattern.lower()) for pattern in private_hosts)
    if not (listed or all(map(is_public, addresses))):
        raise PrivateAddress(host)
    return addresses
