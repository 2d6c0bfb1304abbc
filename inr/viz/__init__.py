"""Pictures of fields: reports, renderings and the browser viewer."""
