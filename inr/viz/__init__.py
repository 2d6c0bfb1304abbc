"""Pictures of fields: reports, renderings and notebook previews."""
