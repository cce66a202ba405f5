"""The ports on which Shunter stands in for programs with their own routes, such as ComfyUI."""
