"""The GPU queue. `scheduler` decides, from `state`; `owner` carries its decisions out."""
