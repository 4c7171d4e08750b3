"""What users see of the scheduler's state. Nothing here changes it.

jobs             jobs, tasks and attempts
calendar         bookings, and each worker's plan
calendar_chart   the calendar as the web page draws it
usage            how much each user has held
metrics          what Prometheus is told
"""
