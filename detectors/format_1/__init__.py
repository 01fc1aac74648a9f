"""The event scorer and encoder of format 1 bundles. They only serve stored networks, and must never change."""
