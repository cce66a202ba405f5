"""Runs one goal at a time in a lane: context, plan, tool loop. It also runs the tools."""
