from django.urls import path

from dashboard.audit import views

urlpatterns = [path("audit/", views.audit, name="audit")]
