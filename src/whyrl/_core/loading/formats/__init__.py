"""One adapter for each form in which people have an agent. `registry.py` lists them."""
