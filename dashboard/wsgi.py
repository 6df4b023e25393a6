from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection

from dashboard.celery import start_embedded

_django = get_wsgi_application()

from dashboard.ingest.express import ExpressLane  # noqa: E402
from dashboard.slow_senders import limit_slow_senders  # noqa: E402

application = limit_slow_senders(ExpressLane(_django))

if connection.vendor == "postgresql":  # there are more web threads than it takes connections
    connection.settings_dict["CONN_MAX_AGE"] = 0
    connection.settings_dict["CONN_HEALTH_CHECKS"] = True
    connection.settings_dict["OPTIONS"]["pool"] = {"min_size": 1, "max_size": 12, "timeout": 5}
if not settings.REDIS_URL:
    start_embedded()
