# Lets bubblewrap start inside the coding worker's container, which stays without root or
# capabilities. Agents are then kept from the worker, but more of the host's kernel is open to both.
services:
  coding:
    security_opt:
      - seccomp=unconfined # Docker's filter forbids new namespaces,
      - apparmor=unconfined # its profile forbids mounts,
      - systempaths=unconfined # and no new /proc can be mounted while parts of the old are masked.
