"""Runs the app on uvicorn, in one process or several."""
