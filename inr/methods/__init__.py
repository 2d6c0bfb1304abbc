"""The fitting methods, a package each. A package's `__init__` states the objective, and defines the `Method`."""
