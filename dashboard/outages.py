from django.db import InterfaceError, OperationalError

# The database is locked, full or out of reach. These are no fault of the work in hand, which is to be tried again.
OUTAGES = (InterfaceError, OperationalError)
