"""The HTTP API.

    app              the application: its routes, its OpenAPI document and its errors
    authentication   who is calling, decided before any route runs
    http             serving the application with uvicorn
    ui_listener      the port on loopback for the web page
    ui_port          making that port and its token, and handing them from one server to the next
    ui_holder        the process that keeps them in between
    *_routes         the routes for jobs, the calendar, workers, sites, users and the web page

The server starts its worker before it imports Litestar, so this file imports nothing.
"""
