"""Evaluation of a level: a plain torch reference and its compiled twins."""
