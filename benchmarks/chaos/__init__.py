"""Runs mixed tasks while processes and servers are hurt, and then checks the promises."""
