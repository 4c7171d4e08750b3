"""Bookings, deadlines and immediate starts: admitting them, keeping them, and refusing them.

planner             finding room for one request, without breaking another promise
rearranging         planning all deadlines of a small calendar together, as a last resort
coverage            whether a deadline is safe as things stand
deadlines           keeping each deadline covered, and giving it its verdict
bookings            keeping each booking's reservations, from its making to its end
booked_deadlines    keeping the deadlines inside a booking, as that changes
booking_search      finding room for a booking
booking_admission   accepting or refusing a booking's times and place
moves               which bookings may move, where to, and the record of each move
extras              the CPUs and memory that a booking holds without having asked for them
idle_bookings       since when a booking has been idle, and releasing it
admission           accepting or refusing a deadline
immediate           accepting or refusing a start at once
allowances          the administrator's limits on bookings
obstacles           what stands in a request's way, and whom it would displace
warnings            what an answer says of the restarts that are planned
"""
