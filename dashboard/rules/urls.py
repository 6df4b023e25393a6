from django.urls import path

from dashboard.rules import views

urlpatterns = [path("rules/", views.rules, name="rules")]
