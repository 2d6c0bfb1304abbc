"""Recipes: what they may say, the ones that come with the package, and the runner that turns one into a fit."""
