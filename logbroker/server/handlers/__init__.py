"""One thin module for each family of requests. Each ends with its ROUTES."""
