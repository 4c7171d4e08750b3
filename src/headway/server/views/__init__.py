"""What users see of the scheduler's state. Nothing here changes it.

answers          receipts, warnings, and why a job waits
jobs             jobs, tasks and attempts
workers          the roster
sites            sites and pilots
calendar         bookings, and each worker's plan
calendar_chart   the calendar as the web page draws it
usage            how much each user has held
metrics          what Prometheus is told
"""
