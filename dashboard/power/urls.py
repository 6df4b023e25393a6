from django.urls import path

from dashboard.power import views

urlpatterns = [path("power/", views.power, name="power")]
