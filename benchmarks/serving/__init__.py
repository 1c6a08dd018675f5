"""Measurements of `ferroflow serve`. All traffic stays on loopback."""
