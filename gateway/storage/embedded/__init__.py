"""The default store, in one folder."""
