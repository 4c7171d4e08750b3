"""What users see of the scheduler's state. Nothing here changes it.

answers          receipts, warnings, and why a job waits
jobs             jobs, tasks and attempts
task_values      the values of a sweep's tasks, and who may see which
task_table       many tasks with their values and results, in a form that is quick to read
job_page         the table and the plot of a job's tasks on the web page
job_warnings     scripts that changed under a job, and results that were ignored
queue            jobs with their tasks, in one listing
job_list         a page of the web page's list of jobs, with their expected starts
use              what tasks use, now and in all
workers          the roster
sites            sites and pilots
calendar         bookings, and each worker's plan
calendar_chart   the calendar as the web page draws it
calendar_history its past: work that has ended, and how busy each GPU was
usage            how much each user has held, and used
metrics          what Prometheus is told
gpu_time         its counters of GPU time
"""
