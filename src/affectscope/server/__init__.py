"""The HTTP server. `app.create_app` makes it from `settings.Settings`; see docs/server.md."""
