"""The route from which the web page draws its calendar."""

import time

from litestar import get

from headway.server.services.service import Service
from headway.server.views.calendar_chart import CalendarChart, calendar_chart
from headway.server.views.calendar_history import Window, add_history


@get("/page/calendar", include_in_schema=False)
async def get_calendar_chart(
    service: Service, since: int = 0, until: int = 0, top: int = 0, bottom: int = 0
) -> CalendarChart:
    """All that runs or is to come, and the past between these times and these pixels."""
    chart = calendar_chart(service.driver.queries)
    chart.now = time.time()
    window = Window(since=since, until=until, top=top, bottom=bottom)
    add_history(chart, window, service.driver.writer.past_work, service.gpu_recorder)
    return chart
