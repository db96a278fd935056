"""One router a file. `app.ROUTERS` lists them."""
