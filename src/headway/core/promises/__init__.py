"""Bookings, deadlines and immediate starts: admitting them, keeping them, and refusing them."""
